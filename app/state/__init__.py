"""What outlives one run of a page: the address bar, the chosen image, uploads and the model cache."""
