"""Configs for control."""
