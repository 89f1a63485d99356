"""Navigation message framing, decoding and encoding."""
