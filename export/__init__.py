"""From runs to a bundle. Needs the `train` extra, and `cpu` or `cuda`."""

from sentinode.errors import require

require("train,cpu", "torch", "onnx", "onnxscript", "onnxruntime")

from sentinode.export.bundling import export, export_each  # noqa: E402

__all__ = ["export", "export_each"]
