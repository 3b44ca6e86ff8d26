"""Turning a photo model into one that is built to be certified."""
