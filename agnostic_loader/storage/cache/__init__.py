"""The user's cache folder: what is kept in it, and who is using that."""
