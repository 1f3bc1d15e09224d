"""A search as a file, and its work as parts that can be recorded or sent away."""
