"""Folders whose file names and structure say what the records are."""
