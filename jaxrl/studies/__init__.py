"""Many runs at once: sweeps, tuning, and papers' claims."""
