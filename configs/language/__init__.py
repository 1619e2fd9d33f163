"""Language-model configs."""
