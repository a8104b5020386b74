"""Making a run's batches ahead of their use, on Grain's threads or processes."""
