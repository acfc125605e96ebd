"""The speed of each runtime and precision on this machine."""

from sentinode.eval.bench.trials import bench

__all__ = ["bench"]
