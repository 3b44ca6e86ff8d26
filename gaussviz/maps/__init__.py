"""The archipelago, exact projections of feature space with their confidence field, and the UMAP overview."""
