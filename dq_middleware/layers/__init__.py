"""The built-in layers, one per file. They describe what is wanted, and `execution` carries it out."""
