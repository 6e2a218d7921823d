"""Domain types and pure functions. This package does no I/O."""
