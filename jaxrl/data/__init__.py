"""Reading data from disk."""
