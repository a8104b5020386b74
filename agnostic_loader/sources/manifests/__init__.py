"""Text files that list records: CSV, TSV, JSON and Lhotse's manifests."""
