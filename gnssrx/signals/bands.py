"""Carrier frequencies."""

L1_HZ = 1575.42e6
