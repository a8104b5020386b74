"""Bytes to arrays and back. Nothing here knows of corpora."""
