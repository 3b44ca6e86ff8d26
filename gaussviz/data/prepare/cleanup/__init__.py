"""Redrawing a digit or a garment the way its data set was made. Importing it takes scipy and scikit-image."""
