"""A user's files to a `Corpus`."""
