"""Evaluation stages, the store of their results, and the paper's protocol and claims."""
