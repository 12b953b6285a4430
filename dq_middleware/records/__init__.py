"""The records that `Control` returns. Their fields are also `dqm`'s JSON output. Durations are in seconds."""
