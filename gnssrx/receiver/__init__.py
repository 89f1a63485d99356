"""Signal processing from samples to correlator taps. Opens no file and prints nothing."""
