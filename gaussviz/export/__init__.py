"""A model as a file that runs without gaussviz."""
