"""Code that runs inside a task process. Hooks import this package, so it imports nothing."""
