"""What `dqm` and the console both say about a job, a limit and the whole system, so that they cannot disagree."""
