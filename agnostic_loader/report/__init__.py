"""A page on which to look at, and listen to, what a loader gives."""
