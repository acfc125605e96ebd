"""The table of optimizers. The papers' ones carry the defaults of Keras 2.2, which are not PyTorch's."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import optim

from sentinode.train.loop.muon import Muon

_EPS = {"eps": 1e-7}


@dataclass(frozen=True)
class Optimizer:
    """A PyTorch optimizer with its constants."""

    kind: Callable[..., optim.Optimizer]
    #: None leaves the default rate to the backbone.
    lr: float | None
    constants: dict[str, Any] = field(default_factory=dict)
    weight_decay: float = 0
    #: The kinds of device on which PyTorch has a fused kernel for it.
    fused_on: tuple[str, ...] = ()
    #: What lets a CUDA graph capture its step. None means that it steps outside the graph.
    capture: dict[str, Any] | None = field(default_factory=lambda: {"capturable": True})

    def build(self, parameters: Iterable[Any], lr: float, weight_decay: float, device: torch.device) -> optim.Optimizer:
        """The optimizer of `parameters`, or of groups of them, in its fastest form for `device`."""
        implementation = "fused" if device.type in self.fused_on else "foreach"
        options = self.constants | {implementation: True}
        rate: float | torch.Tensor = lr
        if device.type == "cuda" and self.capture is not None:
            options |= self.capture
            # A graph would freeze a float rate.
            rate = torch.tensor(lr, device=device)
        return self.kind(parameters, lr=rate, weight_decay=weight_decay, **options)


_ANYWHERE = ("cpu", "cuda")

OPTIMIZERS = {
    "nag": Optimizer(optim.SGD, 1e-2, {"momentum": 0.9, "nesterov": True}, fused_on=_ANYWHERE, capture={}),
    "adagrad": Optimizer(optim.Adagrad, 1e-2, _EPS, fused_on=("cpu",), capture=None),
    "rmsprop": Optimizer(optim.RMSprop, 1e-3, _EPS | {"alpha": 0.9}),
    "adam": Optimizer(optim.Adam, 1e-3, _EPS, fused_on=_ANYWHERE),
    "adamax": Optimizer(optim.Adamax, 2e-3, _EPS),
    "nadam": Optimizer(optim.NAdam, 2e-3, _EPS | {"momentum_decay": 0.004}),
    "sgd": Optimizer(optim.SGD, 1e-2, fused_on=_ANYWHERE, capture={}),
    "momentum": Optimizer(optim.SGD, 1e-2, {"momentum": 0.9}, fused_on=_ANYWHERE, capture={}),
    "adamw": Optimizer(optim.AdamW, None, weight_decay=0.05, fused_on=_ANYWHERE),
    "muon": Optimizer(Muon, None, weight_decay=0.1, capture={}),
}
