"""One optimisation step. On a GPU it is captured as a CUDA graph and replayed."""

import warnings
from collections import Counter

import torch
from torch import Tensor
from torch.nn import functional

from sentinode.formats.run import TrainSettings
from sentinode.train.hardware import Hardware
from sentinode.train.network import Network
from sentinode.train.optimizers import OPTIMIZERS

# cuDNN's search and the optimizer's state must exist before a capture.
_STEPS_BEFORE_CAPTURE = 3


class Step:
    """Owns the optimizer, the dropout generator and the running loss. It never waits for the device."""

    def __init__(self, network: Network, settings: TrainSettings, hardware: Hardware) -> None:
        row = OPTIMIZERS[settings.optimizer]
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        groups = network.parameter_groups(settings.weight_decay)
        self.optimizer = row.build(groups, settings.lr, settings.weight_decay, hardware.device)
        self.generator = torch.Generator(hardware.device)
        self.loss_sum = torch.zeros((), device=hardware.device)
        if hardware.is_gpu:
            # The first steps, and each epoch's last, are meant to run outside the graph.
            warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
        self._network, self._hardware = network, hardware
        self._optimizer_in_graph = row.capture is not None
        self._eager_steps: Counter[int] = Counter()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._inputs: tuple[Tensor, ...] = ()
        self._gradients: list[Tensor | None] = []

    def __call__(self, pixels: Tensor, targets: Tensor, lr: float, *, usual_size: bool) -> None:
        """Learn from pixels, as the frozen blocks leave them, and probabilities [n,classes]. Odd sizes run eagerly."""
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr
        if self._hardware.is_gpu and usual_size and self._eager_steps[len(pixels)] >= _STEPS_BEFORE_CAPTURE:
            self._replay(pixels, targets)
            return
        self._eager_steps[len(pixels)] += 1
        self._backward(pixels, targets)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _backward(self, pixels: Tensor, targets: Tensor) -> None:
        with self._hardware.autocast():
            logits = self._network.from_frozen(pixels, self.generator)
        loss = functional.cross_entropy(logits, targets)
        loss.backward()
        self.loss_sum += loss.detach() * len(pixels)

    def _replay(self, pixels: Tensor, targets: Tensor) -> None:
        if self._graph is None or self._inputs[0].shape != pixels.shape:
            self._graph, self._inputs = torch.cuda.CUDAGraph(), (pixels.clone(), targets.clone())
            if torch.__version__ < "2.14":
                self._graph.register_generator_state(self.generator)
            # Each learner captures on its own stream, because cuBLAS keeps one workspace for each stream.
            # The loader's pinning thread goes on calling CUDA meanwhile.
            with torch.cuda.graph(self._graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
                self._backward(*self._inputs)
                if self._optimizer_in_graph:
                    self.optimizer.step()
            self._gradients = [parameter.grad for parameter in self._parameters]
            self.optimizer.zero_grad()
        self._inputs[0].copy_(pixels)
        self._inputs[1].copy_(targets)
        self._graph.replay()
        if not self._optimizer_in_graph:
            for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
                parameter.grad = gradient
            self.optimizer.step()
            self.optimizer.zero_grad()
