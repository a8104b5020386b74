"""Lengths to a plan, and records to a padded batch."""
