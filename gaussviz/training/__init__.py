"""Recipes as data, each method's loss, and one loop."""
