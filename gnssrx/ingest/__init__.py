"""File formats, one module each, and the observables table."""
