"""Measurements and ephemerides for the solver, from logs or tracks."""
