"""What operators and metrics read and change in Redis."""
