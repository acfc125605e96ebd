"""Making bundles: from runs, from other models, and for a site. Needs the `train` extra, and `cpu` or `cuda`."""

from sentinode.errors import require

require("train,cpu", "torch", "onnx", "onnxscript", "onnxruntime", "sklearn")

from sentinode.export.adapting.adaptation import adapt  # noqa: E402
from sentinode.export.bundling import export, export_each  # noqa: E402
from sentinode.export.importing.importer import import_model  # noqa: E402

__all__ = ["adapt", "export", "export_each", "import_model"]
