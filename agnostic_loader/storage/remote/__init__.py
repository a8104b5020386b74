"""Ranges of remote files."""
