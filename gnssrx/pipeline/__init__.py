"""Joins readers, receiver and solver: describe a recording, then track, write or stream it."""
