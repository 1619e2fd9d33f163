"""Statistics of scores, in NumPy. `jaxrl.analysis` publishes them."""
