"""A student's teachers: networks of our own, and bundles that have only a graph, as imported ones do."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from sentinode.errors import UsageError, require
from sentinode.formats.bundle import INPUT, Bundle, Manifest, bundle_folder, graph_file
from sentinode.formats.data import DataFacts
from sentinode.formats.run import Run
from sentinode.progress import Progress
from sentinode.train.loop.hardware import Hardware
from sentinode.train.loop.learner import Teach
from sentinode.train.networks.checkpoints import Checkpoint, Models, TrainedModel, read_checkpoints, why_not_trainable
from sentinode.train.networks.network import scoring_network

#: From uint8 [N,H,W,3] pixels to [N,classes] logits, on the training device.
Teacher = Callable[[Tensor], Tensor]

# Of each target. The rest is the label.
_TEACHERS_SHARE = 0.6


def read_teachers(models: Models) -> list[TrainedModel]:
    """Each bundle that has no weights to use, and the checkpoints of the other models."""
    names = [models] if isinstance(models, str | Path) else models
    if not names:
        raise UsageError("Name at least one teacher.")
    teachers: list[TrainedModel] = []
    for folder in map(bundle_folder, names):
        is_bundle = Manifest.is_in(folder) and not Run.is_in(folder)
        if is_bundle and why_not_trainable(Bundle.open(folder)):
            manifest = Manifest.read(folder)
            teachers.append(
                TrainedModel(folder=folder, facts=manifest.data, weights_sha256=manifest.sha256, record=manifest)
            )
        else:
            teachers += read_checkpoints(folder)
    return teachers


def teaching(models: Sequence[TrainedModel], facts: DataFacts, hardware: Hardware, progress: Progress) -> Teach:
    """A function that mixes the models' probabilities into a batch's targets."""
    teacher = mean_teacher(models, facts, hardware, progress)

    def teach(pixels: Tensor, label_targets: Tensor) -> Tensor:
        with torch.no_grad(), hardware.autocast():
            probabilities = teacher(pixels).softmax(dim=1)
        return label_targets.lerp(probabilities, _TEACHERS_SHARE)

    return teach


def mean_teacher(models: Sequence[TrainedModel], facts: DataFacts, hardware: Hardware, progress: Progress) -> Teacher:
    """The mean of the models' logits, in the order of `facts`' classes."""
    teachers: list[Teacher] = []
    for model in models:
        if isinstance(model, Checkpoint):
            network = scoring_network(model, facts)
            hardware.place(network)
            teachers.append(network)
        else:
            teachers.append(_graph_teacher(model, facts, hardware, progress))

    def mean_logits(pixels: Tensor) -> Tensor:
        first, *others = (teacher(pixels) for teacher in teachers)
        return sum(others, first) / len(teachers)

    return mean_logits


def _graph_teacher(model: TrainedModel, facts: DataFacts, hardware: Hardware, progress: Progress) -> Teacher:
    """The FP32 graph in ONNX Runtime, on the training GPU if it has CUDA."""
    require("cuda" if hardware.is_gpu else "cpu", "onnxruntime")
    import onnxruntime

    providers: list[object] = ["CPUExecutionProvider"]
    if hardware.is_gpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        providers.insert(0, ("CUDAExecutionProvider", {"device_id": hardware.device.index}))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Between batches, the cores are the student's.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession(model.folder / graph_file("fp32"), options, providers)
    if hardware.is_gpu and session.get_providers()[0] != "CUDAExecutionProvider":
        progress.note(f"{model.folder} teaches from the CPU, which is slow. `sentinode doctor` says what CUDA lacks.")
    rows = model.rows_for(facts)

    def logits(pixels: Tensor) -> Tensor:
        [answer] = session.run(None, {INPUT: pixels.to("cpu", torch.uint8).contiguous().numpy()})
        return torch.from_numpy(answer[:, rows]).to(pixels.device)

    return logits
