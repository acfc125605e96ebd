"""Muon (Jordan et al., 2024) for convolutions. PyTorch's own takes only matrices, and no other parameters."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM = 0.9
_BETA2 = 0.99
_EPS = 1e-8
# Five rounds of this polynomial bring every singular value close to 1.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
# The size of a typical AdamW update, so that one rate serves both kinds of parameter.
_UPDATE_RMS = 0.2


class Muon(torch.optim.Optimizer):
    """Filters follow their orthogonalised Nesterov momentum, with decoupled decay. The rest follow Adam.

    With the rate as a tensor, a step reads nothing back from the device, so a CUDA graph can capture it.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float | Tensor, weight_decay: float, **_: bool) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            lr = group["lr"]
            steps = self._count_step(group)
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            filters = [parameter for parameter in parameters if parameter.ndim == 4]
            others = [parameter for parameter in parameters if parameter.ndim != 4]
            if filters:
                torch._foreach_mul_(filters, 1 - lr * group["weight_decay"])
                _descend(filters, self._muon_updates(filters), lr)
            if others:
                _descend(others, self._adam_updates(others, steps), lr)

    def _count_step(self, group: dict[str, Any]) -> int | Tensor:
        """The number of this step. It is kept with the first parameter, and on the device if the rate is."""
        state = self.state[group["params"][0]]
        lr = group["lr"]
        done = state.get("steps", 0)
        steps = torch.as_tensor(done, dtype=lr.dtype, device=lr.device) if isinstance(lr, Tensor) else int(done)
        steps += 1
        state["steps"] = steps
        return steps

    def _moving_averages(self, name: str, parameters: list[Tensor], values: Any, decay: float) -> list[Tensor]:
        """Move each parameter's average `name` towards its value, and return the averages."""
        for parameter in parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.zeros_like(parameter)
        averages = [self.state[parameter][name] for parameter in parameters]
        torch._foreach_lerp_(averages, values, 1 - decay)
        return averages

    def _muon_updates(self, filters: list[Tensor]) -> list[Tensor]:
        gradients: Any = [parameter.grad for parameter in filters]
        means = self._moving_averages("mean", filters, gradients, _MOMENTUM)
        directions = torch._foreach_lerp(gradients, means, _MOMENTUM)
        return [_orthogonalised(direction.flatten(1)).view(direction.shape) for direction in directions]

    def _adam_updates(self, parameters: list[Tensor], steps: Any) -> list[Tensor]:
        gradients: Any = [parameter.grad for parameter in parameters]
        means = self._moving_averages("mean", parameters, gradients, _MOMENTUM)
        squares = self._moving_averages("square", parameters, torch._foreach_mul(gradients, gradients), _BETA2)
        roots = torch._foreach_div(squares, 1 - _BETA2**steps)
        torch._foreach_sqrt_(roots)
        torch._foreach_add_(roots, _EPS)
        updates = torch._foreach_div(means, 1 - _MOMENTUM**steps)
        torch._foreach_div_(updates, roots)
        return list(updates)


def _descend(parameters: list[Tensor], updates: list[Tensor], lr: float | Tensor) -> None:
    if isinstance(lr, Tensor):
        # `alpha` would read the rate back from the device.
        torch._foreach_mul_(updates, lr)
        torch._foreach_sub_(parameters, updates)
    else:
        torch._foreach_sub_(parameters, updates, alpha=lr)


def _orthogonalised(matrix: Tensor) -> Tensor:
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = wide / (wide.norm() + _EPS)
    first, third, fifth = _NEWTON_SCHULZ
    for _ in range(5):
        gram = wide @ wide.T
        # third * gram + fifth * gram @ gram, and then first * wide + that @ wide.
        higher_terms = torch.addmm(gram, gram, gram, beta=third, alpha=fifth)
        wide = torch.addmm(wide, higher_terms, wide, beta=first)
    orthogonal = wide.T if tall else wide
    return orthogonal.contiguous() * (_UPDATE_RMS * math.sqrt(max(matrix.shape)))
