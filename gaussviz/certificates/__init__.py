"""Proven Lipschitz bounds, and the radii that follow from them."""
