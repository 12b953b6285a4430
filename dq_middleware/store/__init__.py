"""The only code that talks to the Redis that keeps locks, counters and waiting jobs."""
