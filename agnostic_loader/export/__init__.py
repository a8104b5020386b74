"""A model's output to files."""
