"""Projections of feature space, the confidence field, and the UMAP overview."""
