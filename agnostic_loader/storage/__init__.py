"""Bytes on disks and at URLs: descriptors, downloads, atomic writes and the cache."""
