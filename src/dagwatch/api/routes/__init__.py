"""One module per group of routes. Each defines a `router`, which the application includes."""
