"""Records to records, in pure NumPy."""
