"""The `agnostic-loader` command."""
