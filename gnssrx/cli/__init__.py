"""One thin click module a command."""
