"""Named data sets, and an upload becoming a tensor."""
