"""Reading byte ranges of remote files."""
