"""Navigation messages, measurements, orbits, atmospheric delays, PVT and RAIM, independent of any file format."""
