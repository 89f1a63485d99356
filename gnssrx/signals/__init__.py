"""The `Signal` record, one module per signal, and frequency bands. It processes no samples."""
