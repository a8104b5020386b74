"""What a record is while it travels, and what is known of all records before any is read."""
