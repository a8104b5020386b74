"""Bytes to arrays and back. A format knows nothing of corpora."""
