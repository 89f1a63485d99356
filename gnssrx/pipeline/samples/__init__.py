"""Open sample sources, and read them in chunks."""
