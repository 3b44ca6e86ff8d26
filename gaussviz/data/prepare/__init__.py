"""A person's file becoming the network's input, and the network's input becoming a file."""

from gaussviz.data.prepare.photos import photo_pixels
from gaussviz.data.prepare.pipeline import Prepared, prepare
from gaussviz.data.prepare.pixels import to_picture
from gaussviz.data.prepare.saved_input import saved_model, to_png

__all__ = ["Prepared", "photo_pixels", "prepare", "saved_model", "to_picture", "to_png"]
