"""What the workers run: one module for each contender, with the same job names."""
