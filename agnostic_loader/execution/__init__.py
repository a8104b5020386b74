"""Running a corpus's views on a request for many records. Start at `pipeline.py`."""
