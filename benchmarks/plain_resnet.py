"""A ResNet18 as a researcher would train, export and run it. It imports nothing of Sentinode's.

python benchmarks/plain_resnet.py train DATA/train resnet18.onnx
python benchmarks/plain_resnet.py score resnet18.onnx PATCH_FOLDER scores.csv
"""

import csv
import os
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)
STEPS = 150
BATCH_SIZE = 16


def train(folder: str, out: str) -> None:
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torchvision import datasets, models, transforms

    torch.manual_seed(0)
    steps = [transforms.RandomHorizontalFlip(), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]
    loader = torch.utils.data.DataLoader(datasets.ImageFolder(folder, transforms.Compose(steps)), 32, shuffle=True)
    network = models.resnet18()
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors")))
    network.fc = torch.nn.Linear(512, 2)
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-4, total_steps=STEPS)
    for _, (images, labels) in zip(range(STEPS), loader, strict=False):
        with torch.autocast("cpu", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(network(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    network.to(memory_format=torch.contiguous_format).eval()
    torch.onnx.export(
        network, (torch.zeros(2, 3, 96, 96),), out, input_names=["input"], dynamic_shapes=({0: "batch"},), verbose=False
    )


def score(model: str, folder: str, out: str) -> None:
    """Prints the seconds that scoring took after start-up."""
    import onnxruntime

    session = onnxruntime.InferenceSession(model)
    files = sorted(Path(folder).iterdir())
    started = time.perf_counter()
    rows = []
    for start in range(0, len(files), BATCH_SIZE):
        batch = files[start : start + BATCH_SIZE]
        pixels = np.stack([np.asarray(Image.open(file)) for file in batch]).astype(np.float32)
        images = ((pixels / 255 - MEAN) / STD).transpose(0, 3, 1, 2)
        logits = session.run(None, {"input": images})[0].astype(np.float64)
        probabilities = 1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))
        rows += zip([file.stem for file in batch], probabilities.tolist(), strict=True)
    with Path(out).open("w", newline="") as file:
        csv.writer(file).writerows([("id", "probability"), *rows])
    print(time.perf_counter() - started)


if __name__ == "__main__":
    _, action, *arguments = sys.argv
    actions = {"train": train, "score": score}
    actions[action](*arguments)
