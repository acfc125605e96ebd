"""A bundle's ONNX graphs: making the FP32 one and its variants, and putting each through the gate."""
