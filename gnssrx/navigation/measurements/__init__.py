"""Pseudorange, carrier phase and Doppler from tracked channels."""
