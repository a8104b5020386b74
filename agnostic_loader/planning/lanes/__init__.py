"""Plans in which each rank reads only the shards of its own lanes."""
