"""Runs one job through its layers, and returns an outcome. It knows no broker. Start at `executor.py`."""
