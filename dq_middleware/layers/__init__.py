"""The built-in layers. They describe what is wanted; the runtime carries it out."""
