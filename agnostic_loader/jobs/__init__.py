"""Work over all records: statistics, validation, export, and writing a model's output."""
