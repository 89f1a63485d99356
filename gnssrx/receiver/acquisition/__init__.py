"""FFT search, refinement, cold start and scheduling. It returns results, and mutates no channel."""
