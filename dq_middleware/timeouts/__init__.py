"""Threads, child processes and interrupts. It knows nothing of Redis or brokers."""
