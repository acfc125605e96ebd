"""Frozen blocks give the same output in every network that began with them, so it is computed once."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sentinode.arrays import Floats
from sentinode.data import PatchSet
from sentinode.progress import Progress
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.network import Network

# Fixed, so that a network's result does not depend on the others' batch sizes.
_CPU_BATCH = 16
_GPU_BATCH = 128


def frozen_outputs(networks: Sequence[Network], pixels: Tensor, hardware: Hardware) -> list[Tensor]:
    """What each network's frozen stages make of uint8 [n,H,W,3]. Where it has none, that is `pixels`."""
    if not any(network.frozen_stages for network in networks):
        return [pixels] * len(networks)
    with torch.no_grad(), hardware.autocast():
        batches = pixels.split(_GPU_BATCH if hardware.is_gpu else _CPU_BATCH)
        by_batch = [_shared_outputs(networks, batch) for batch in batches]
    joined = {key: torch.cat([outputs[key] for outputs in by_batch]) for key in by_batch[0]}
    return [joined[network.origin, network.frozen_stages] for network in networks]


def shared_logits(
    networks: Sequence[Network], patches: PatchSet, hardware: Hardware, task: str, progress: Progress
) -> list[Floats]:
    """Each network's [N,classes] logits."""
    if not networks:
        return []
    [logits] = hardware.logits([_SideBySide(networks)], patches, task, progress)
    return [logits[:, number] for number in range(len(networks))]


class _SideBySide(nn.Module):
    def __init__(self, networks: Sequence[Network]) -> None:
        super().__init__()
        self._networks = [network.eval() for network in networks]

    def forward(self, pixels: Tensor) -> Tensor:
        """[n,networks,classes] logits."""
        outputs = _shared_outputs(self._networks, pixels)
        logits = [network.from_frozen(outputs[network.origin, network.frozen_stages]) for network in self._networks]
        return torch.stack(logits, dim=1)


def _shared_outputs(networks: Sequence[Network], pixels: Tensor) -> dict[tuple[str, int], Tensor]:
    """The output for each origin and number of frozen stages. A deeper one goes on from the one before it."""
    outputs: dict[tuple[str, int], Tensor] = {}
    stages_done: dict[str, int] = {}
    for network in sorted(networks, key=lambda network: network.frozen_stages):
        done = stages_done.get(network.origin, 0)
        values = outputs[network.origin, done] if done else pixels
        outputs[network.origin, network.frozen_stages] = network.through_frozen(values, done)
        stages_done[network.origin] = network.frozen_stages
    return outputs
