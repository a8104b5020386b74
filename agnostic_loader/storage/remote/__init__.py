"""Parts of remote files, fetched into memory."""
