"""A person's file becoming the network's input, and the network's input becoming a file."""

from gaussviz.data.prepare.pipeline import Prepared, photo_pixels, prepare
from gaussviz.data.prepare.pixels import saved_model, to_picture, to_png

__all__ = ["Prepared", "photo_pixels", "prepare", "saved_model", "to_picture", "to_png"]
