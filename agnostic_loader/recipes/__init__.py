"""A loader, described in a YAML file."""
