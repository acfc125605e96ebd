"""Muon (Jordan et al., 2024) for convolutions. PyTorch's own takes only matrices, and no other parameters."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _BETA2, _EPS = 0.9, 0.99, 1e-8
# Five rounds of this polynomial bring every singular value close to 1.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# The size of a typical AdamW update, so that one rate serves both kinds of parameter.
_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Filters follow their orthogonalised Nesterov momentum, with decoupled decay. The rest follow Adam."""

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float, **_: bool) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                state, gradient = self.state[parameter], parameter.grad
                if not state:
                    state.update(steps=0, mean=torch.zeros_like(parameter))
                state["steps"] += 1
                mean = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
                if parameter.ndim == 4:
                    update = _orthogonalised(gradient.lerp(mean, _MOMENTUM).flatten(1)).view(parameter.shape)
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                else:
                    square = state.setdefault("square", torch.zeros_like(parameter)).lerp_(
                        gradient.square(), 1 - _BETA2
                    )
                    root = (square / (1 - _BETA2 ** state["steps"])).sqrt() + _EPS
                    update = mean / (1 - _MOMENTUM ** state["steps"]) / root
                parameter.sub_(update, alpha=group["lr"])


def _orthogonalised(matrix: Tensor) -> Tensor:
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = wide / (wide.norm() + _EPS)
    first, third, fifth = _NEWTON_SCHULZ
    for _ in range(5):
        gram = wide @ wide.T
        wide = torch.addmm(wide, torch.addmm(gram, gram, gram, beta=third, alpha=fifth), wide, beta=first)
    return (wide.T if tall else wide).contiguous() * (_UPDATE_RMS * math.sqrt(max(matrix.shape)))
