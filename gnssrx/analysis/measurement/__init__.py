"""Per-window observables of a recording or log, and the channel scores derived from them."""
