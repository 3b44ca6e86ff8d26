"""Certifiers: proofs that no small change to an image alters a model's answer. `registry` lists them."""
