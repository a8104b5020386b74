"""The index, its views and its statistics."""
