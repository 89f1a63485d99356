"""Simulated sample scenes with exact truth, written to files or arrays."""
