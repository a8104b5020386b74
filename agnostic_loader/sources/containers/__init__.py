"""Files that hold many records each: tar, Parquet, TFDS and exported shards."""
