"""What the waiting room remembers about a job besides its guards. Each mark is one stored letter."""

#: A pause, an outage or `max_stuck` has held the job up, so it waits for a lock or slot that would skip or fail it.
PILED_UP = "p"
#: A worker that had the job has died.
REDELIVERED = "r"
#: The guard that the job waits for is applied by hand inside its function.
INSIDE_FUNCTION = "f"
