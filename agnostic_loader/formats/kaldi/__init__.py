"""Kaldi's tables, objects and option files."""
