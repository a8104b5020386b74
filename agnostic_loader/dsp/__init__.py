"""Signal processing in plain NumPy. It knows nothing of records."""
