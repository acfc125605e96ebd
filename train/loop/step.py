"""One optimisation step. On a GPU it is captured as a CUDA graph and replayed."""

import warnings
from collections import Counter

import torch
from torch import Tensor
from torch.nn import functional

from sentinode.formats.run import TrainSettings
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.optimizers import OPTIMIZERS
from sentinode.train.networks.network import Network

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
        self._network = network
        self._hardware = hardware
        self._optimizer_in_graph = row.capture is not None
        # By batch size.
        self._eager_steps: Counter[int] = Counter()
        self._graph: torch.cuda.CUDAGraph | None = None
        # The graph reads each batch from these.
        self._graph_inputs = torch.empty(0)
        self._graph_targets = torch.empty(0)
        self._gradients: list[Tensor | None] = []

    def __call__(self, inputs: Tensor, targets: Tensor, lr: float, *, usual_size: bool) -> None:
        """Learn from the frozen stages' output, and from [n,classes] probabilities. Odd sizes run eagerly."""
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(lr)
            else:
                group["lr"] = lr
        if self._hardware.is_gpu and usual_size and self._eager_steps[len(inputs)] >= _STEPS_BEFORE_CAPTURE:
            self._replay(inputs, targets)
            return
        self._eager_steps[len(inputs)] += 1
        self._backward(inputs, targets)
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _backward(self, inputs: Tensor, targets: Tensor) -> None:
        with self._hardware.autocast():
            logits = self._network.from_frozen(inputs, self.generator)
        loss = functional.cross_entropy(logits, targets)
        loss.backward()
        self.loss_sum += loss.detach() * len(inputs)

    def _capture(self, inputs: Tensor, targets: Tensor) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        self._graph_inputs = inputs.clone()
        self._graph_targets = targets.clone()
        if torch.__version__ < "2.14":
            graph.register_generator_state(self.generator)
        # Each learner captures on its own stream, because cuBLAS keeps one workspace for each stream.
        # The loader's pinning thread goes on calling CUDA meanwhile.
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream(), capture_error_mode="thread_local"):
            self._backward(self._graph_inputs, self._graph_targets)
            if self._optimizer_in_graph:
                self.optimizer.step()
        self._gradients = [parameter.grad for parameter in self._parameters]
        self.optimizer.zero_grad()
        return graph

    def _replay(self, inputs: Tensor, targets: Tensor) -> None:
        if self._graph is None or self._graph_inputs.shape != inputs.shape:
            # The old graph's memory is freed before the new one takes its own.
            self._graph = None
            self._graph = self._capture(inputs, targets)
        self._graph_inputs.copy_(inputs)
        self._graph_targets.copy_(targets)
        self._graph.replay()
        if not self._optimizer_in_graph:
            for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
                parameter.grad = gradient
            self.optimizer.step()
            self.optimizer.zero_grad()
