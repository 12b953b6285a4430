"""A small shop's background jobs. From `examples/`, run them with `dramatiq app.tasks`."""
