"""`al.export`: a corpus to shards, or to a Kaldi data directory."""
