"""Running a bundle: runtimes, engines and the predictor. Nothing here imports PyTorch."""

from sentinode.serve.compile import compile_bundle
from sentinode.serve.predictor import Predictor
from sentinode.serve.scores import Scores

__all__ = ["Predictor", "Scores", "compile_bundle"]
