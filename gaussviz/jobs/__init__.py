"""Long work in a process of its own, which any other process can watch and stop."""
