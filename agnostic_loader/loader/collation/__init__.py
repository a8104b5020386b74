"""Putting a step's records into one padded batch."""
