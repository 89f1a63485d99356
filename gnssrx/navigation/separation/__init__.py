"""Separation of the authentic from the spoofed solution, from two correlation peaks per satellite."""
