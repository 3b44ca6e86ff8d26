"""Speed and memory, each beside its peer or its target. `make bench` runs them all on a quiet machine."""
