"""Training data in, weights and vectors out. Nothing here sees a held-out caption."""
