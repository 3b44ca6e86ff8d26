"""New images: what has changed, why one got its verdict, and a new class from some of them."""
