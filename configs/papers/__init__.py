"""Papers: each has `get_config`, its method, and `get_claim`, what `jaxrl reproduce` tests."""
