"""Kaldi's data directories, scp files and archives as corpora."""
