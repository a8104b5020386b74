"""What every other package builds on: types, memory, locks, random keys and settings."""
