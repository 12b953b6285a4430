"""What a worker process keeps running for its jobs. Start at `runtime.py`."""
