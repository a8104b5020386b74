"""`Loader`: it makes the planned batches, and saves and resumes its position."""
