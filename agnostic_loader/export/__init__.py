"""A corpus, or a model's output, to files."""
