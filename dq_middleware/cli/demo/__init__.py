"""`dqm demo`: real workers run jobs that set off five layers, and what the jobs saw is held against the promises."""
