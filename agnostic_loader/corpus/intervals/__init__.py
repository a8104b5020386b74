"""Views that intervals make: segments of long recordings, and targets for their frames."""
