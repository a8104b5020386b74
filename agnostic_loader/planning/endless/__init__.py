"""Endless runs: sources go through pass after pass, and their records queue for batches."""
