"""Reads run folders and draws them. It never runs them."""
