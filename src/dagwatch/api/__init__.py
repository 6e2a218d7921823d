"""The HTTP API and the web UI's files. A route parses, authorizes, calls one feature and serializes the result."""
