"""The loader, its state, and the engine that runs its steps."""
