"""Fetching the remote data of later steps ahead of need."""
