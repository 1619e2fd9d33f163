"""Configs, the driver, and run folders: all that every algorithm shares."""
