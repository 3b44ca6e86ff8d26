"""The maintainers' scripts: shipping weights and results, and writing the figures in the docs."""
