"""Running a function over many records, on threads or on the user's executor."""
