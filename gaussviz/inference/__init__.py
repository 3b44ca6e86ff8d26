"""A model's answers for images, files and whole sets."""
