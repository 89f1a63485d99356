"""Receiver logs, one module per format, and the registry that selects a reader by content."""
