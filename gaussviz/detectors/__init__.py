"""Outlier scores behind one interface, their metrics, and setting the shore."""
