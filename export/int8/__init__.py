"""Making INT8 graphs that keep the answers of the FP32 graph."""
