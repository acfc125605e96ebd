"""Making a bundle from a classifier that was trained elsewhere."""
