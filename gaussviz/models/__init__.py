"""Backbones, heads, the classifier that joins them, and checkpoint files."""
