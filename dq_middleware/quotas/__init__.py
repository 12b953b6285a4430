"""Permits from `acquire` and reported costs, in any process: a worker, its child, or a web server."""
