"""Lengths to a plan of batches, in integers. Nothing here reads a record."""
