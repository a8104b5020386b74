"""Listing a source's files, scanning their lengths, and caching that as an Arrow table."""
