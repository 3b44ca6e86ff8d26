"""Opening a network from elsewhere, and fitting its islands."""
