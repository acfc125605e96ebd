"""How patches are varied in training."""
