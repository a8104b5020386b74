"""The batching policies, each with its planner."""
