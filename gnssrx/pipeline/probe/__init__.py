"""Determine a recording's sample format, rate, IF and spectral inversion."""
