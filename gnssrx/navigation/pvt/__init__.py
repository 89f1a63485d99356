"""Orbits, atmospheric delays, weighted least squares and RAIM."""
