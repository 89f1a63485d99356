"""The channel pool, correlator, discriminators, loop filters, symbol synchronisation and lock detector."""
