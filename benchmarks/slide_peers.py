"""The peers of `slides.py` and `slide_batches.py`, each as its users would run it.

It runs in the peer's own environment, so it imports nothing of Sentinode's. It saves the probabilities row by row,
and prints the seconds that the scan took after start-up.
"""

import argparse
import json
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
from patch_peers import torch_forward

SIDE = 96
SPACING_UM = 0.972
BATCH_SIZE = 32


def tiatoolbox(options):
    import zarr
    from tiatoolbox.models.engine.patch_predictor import PatchPredictor
    from tiatoolbox.models.models_abc import ModelABC

    forward = torch_forward(options, "float32")

    class Model(ModelABC):
        def forward(self, batch):
            return forward(batch)

        infer_batch = staticmethod(lambda model, batch_data, device: model(batch_data).cpu().numpy())
        postproc = staticmethod(partial(np.argmax, axis=-1))

    engine = PatchPredictor(Model(), BATCH_SIZE, num_workers=options.workers, device=options.device, verbose=False)

    def scan():
        [store] = engine.run(
            [options.slide],
            patch_mode=False,
            patch_input_shape=(SIDE, SIDE),
            stride_shape=(options.stride,) * 2,
            input_resolutions=[{"units": "mpp", "resolution": SPACING_UM}],
            auto_get_mask=False,
            return_probabilities=True,
            output_type="zarr",
            save_dir=options.out,
            device=options.device,
            num_workers=options.workers,
        ).values()
        results = zarr.open(store, mode="r")
        corners = results["coordinates"][:][:, :2]
        tumour_probabilities = results["probabilities"][:][:, 1]
        return corners, tumour_probabilities

    return scan


def wsinfer(options):
    # Its command line fetches a list of models as it is imported, and it makes a folder in the user's home.
    os.environ.update(HF_HUB_OFFLINE="1", HOME=str(options.model))
    import pandas
    import torch
    from wsinfer_zoo import client

    models = options.model / "models.json"
    models.write_text('{"models": {}}')
    client.load_registry = partial(client.load_registry, models)
    from wsinfer.cli.cli import cli

    saved = torch.load(options.model / "plain.pt", weights_only=False)
    script = options.model / "script.pt"
    torch.jit.trace(saved["network"].eval(), torch.zeros(2, 3, SIDE, SIDE)).save(script)
    std = 1 / (255 * saved["scale"].flatten())
    normalise = {"mean": (-saved["shift"].flatten() * std).tolist(), "std": std.tolist()}
    config = {
        "spec_version": "1.0",
        "architecture": "plain",
        "num_classes": 2,
        "class_names": ["normal", "tumour"],
        "patch_size_pixels": SIDE,
        "spacing_um_px": SPACING_UM,
        "transform": [
            {"name": "Resize", "arguments": {"size": SIDE}},
            {"name": "ToTensor"},
            {"name": "Normalize", "arguments": normalise},
        ],
    }
    config_file = options.model / "config.json"
    config_file.write_text(json.dumps(config))

    def scan():
        arguments = ["run", "-i", options.slide.parent, "-o", options.out, "-c", config_file, "-p", script, "--speedup"]
        cli([*map(str, arguments), f"-b{BATCH_SIZE}", f"-n{max(1, options.workers)}"], standalone_mode=False)
        table = pandas.read_csv(options.out / "model-outputs-csv" / f"{options.slide.stem}.csv")
        return table[["minx", "miny"]].to_numpy(), table["prob_tumour"].to_numpy()

    return scan


PEERS = {"tiatoolbox": tiatoolbox, "wsinfer": wsinfer}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    for name in ("model", "slide", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--stride", type=int, default=SIDE, help="TIAToolbox's")
    options = parser.parse_args()
    scan = PEERS[options.peer](options)
    started = time.perf_counter()
    corners, probabilities = scan()
    print(time.perf_counter() - started)
    np.save(options.out / "probabilities.npy", probabilities[np.lexsort(corners.T)])


if __name__ == "__main__":
    main()
