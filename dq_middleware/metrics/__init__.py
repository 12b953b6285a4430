"""Prometheus metrics and probes: one port for all the processes of a `dramatiq` command."""
