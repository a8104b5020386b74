"""`Corpus`, and the views that its methods add."""
