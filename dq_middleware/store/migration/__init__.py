"""Takes what earlier releases have stored to the current format. No other code knows format 1."""
