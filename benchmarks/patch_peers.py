"""The peers of `scoring.py`, each as its users would write it, with its fastest settings.

It runs in the peer's own environment, so it imports nothing of Sentinode's. It prints the seconds that scoring
took after start-up and compilation.
"""

import argparse
import csv
import math
import os
import time
from pathlib import Path

import numpy as np


class Patches:
    """uint8 batches from a folder or an HDF5 file."""

    def __init__(self, source: Path, batch_size: int):
        self.source = source
        self.batch_size = batch_size
        if source.is_dir():
            self.files = sorted(source.iterdir())
            self.ids = [file.stem for file in self.files]
        else:
            import h5py

            self.files = None
            with h5py.File(source) as file:
                self.ids = list(range(len(file["x"])))

    def __len__(self):
        return math.ceil(len(self.ids) / self.batch_size)

    def __getitem__(self, number):
        part = slice(number * self.batch_size, (number + 1) * self.batch_size)
        if self.files:
            from PIL import Image

            return np.stack([np.asarray(Image.open(file)) for file in self.files[part]])
        import h5py

        with h5py.File(self.source) as file:
            return file["x"][part]


def torch_forward(options, dtype_name, compiled=False):
    """A function from a uint8 batch to probabilities."""
    import torch

    torch.backends.cudnn.benchmark = True
    dtype = getattr(torch, dtype_name)
    saved = torch.load(options.model / "plain.pt", weights_only=False)
    network = saved["network"].to(options.device, dtype, memory_format=torch.channels_last).eval()
    scale = saved["scale"].to(options.device, dtype)
    shift = saved["shift"].to(options.device, dtype)

    def forward(batch):
        return network(batch.permute(0, 3, 1, 2).to(dtype) * scale + shift).float().softmax(1)

    run = torch.compile(forward, options={"freezing": True}, dynamic=False) if compiled else forward

    @torch.no_grad()
    def probabilities(batch):
        return run(batch.to(options.device, non_blocking=True))

    return probabilities


def pytorch(options, patches):
    import torch

    on_gpu = options.device != "cpu"
    compiled = options.peer == "torch-compile"
    dtype = "float16" if on_gpu else "float32"
    if options.peer == "torch-eager-bf16":
        dtype = "bfloat16"
    forward = torch_forward(options, dtype, compiled)
    workers = min(len(os.sched_getaffinity(0)) - 1, 12) if on_gpu else 0
    loader = torch.utils.data.DataLoader(patches, None, num_workers=workers, pin_memory=on_gpu)
    if compiled or on_gpu:
        # The last batch may be smaller, and each shape is compiled or tuned once.
        for number in (0, len(patches) - 1):
            forward(torch.from_numpy(patches[number])).cpu()
    return lambda: torch.cat([forward(batch) for batch in loader]).cpu().numpy()


def onnx_runtime(options, patches):
    import onnxruntime

    provider = "CPUExecutionProvider" if options.device == "cpu" else "CUDAExecutionProvider"
    session = onnxruntime.InferenceSession(options.model / "plain.onnx", providers=[provider])
    assert session.get_providers()[0] == provider

    def score():
        logits = np.concatenate([session.run(None, {"image": patches[n]})[0] for n in range(len(patches))])
        return np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))

    return score


def tiatoolbox(options, patches):
    from tiatoolbox.models.engine.patch_predictor import PatchPredictor
    from tiatoolbox.models.models_abc import ModelABC

    on_gpu = options.device != "cpu"
    forward = torch_forward(options, "float16" if on_gpu else "float32")

    class Model(ModelABC):
        def forward(self, batch):
            return forward(batch)

        @staticmethod
        def infer_batch(model, batch_data, device):
            return model(batch_data).cpu().numpy()

        @staticmethod
        def postproc(image):
            return image.argmax(-1)

    workers = 8 if on_gpu else 0
    engine = PatchPredictor(Model(), patches.batch_size, num_workers=workers, device=options.device, verbose=False)

    def score():
        images = patches.files or np.concatenate([patches[number] for number in range(len(patches))])
        predictions = engine.run(
            images,
            patch_mode=True,
            patch_input_shape=patches[0].shape[1:3],
            input_resolutions=[{"units": "baseline", "resolution": 1.0}],
            return_probabilities=True,
            device=options.device,
        )
        return np.asarray(predictions["probabilities"])

    return score


PEERS = {
    "tiatoolbox": tiatoolbox,
    "onnxruntime": onnx_runtime,
    "torch-eager": pytorch,
    "torch-eager-bf16": pytorch,
    "torch-compile": pytorch,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    for name in ("model", "source", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-size", type=int, required=True)
    options = parser.parse_args()
    patches = Patches(options.source, options.batch_size)
    score = PEERS[options.peer](options, patches)
    started = time.perf_counter()
    probabilities = score()
    with options.out.open("w", newline="") as file:
        csv.writer(file).writerows(
            [("id", "probability"), *zip(patches.ids, probabilities[:, 1].tolist(), strict=True)]
        )
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main()
