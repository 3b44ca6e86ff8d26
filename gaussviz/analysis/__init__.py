"""Verdicts, maps, outlier metrics and evaluations."""
