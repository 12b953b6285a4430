"""Jobs, keys, pipelines, outcomes, errors and events, in plain Python."""
