"""Named data sets, and an upload becoming a tensor."""

import lazy_loader

__getattr__, __dir__, _ = lazy_loader.attach(__name__, ["prepare", "sets"])  # the two that the reference shows
