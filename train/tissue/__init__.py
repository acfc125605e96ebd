"""Further training on contiguous tissue, in rounds that mine it for what the network gets wrong."""
