"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[Path, Argument(help="PCam's HDF5 folder, Kaggle's download, class folders or a MedMNIST .npz.")]
Bundle = Annotated[Path, Argument(help="A bundle's folder, or pcam-small.")]
OutFolder = Annotated[Path, Option("--out", help="The folder to write.")]
OutFile = Annotated[Path, Option("--out", help="The file to write.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace results that were made with other settings.")]
MovedData = Annotated[Path | None, Option("--data", help="The runs' data, if it has moved.")]
Groups = Annotated[Path | None, Option(help="A CSV with the columns id,wsi: the slide of each patch.")]
Positive = Annotated[str | None, Option(help="The positive class, where its name does not say.")]
Spacing = Annotated[float | None, Option("--mpp", help="The patches' microns per pixel. PCam's is known.")]

Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Threads = Annotated[int | None, Option(min=1, max=1024, help="CPU threads. [default: all that this process may use]")]
EngineBatch = Annotated[int | None, Option("--batch-size", help="The engine's batch. [default: the runtime's best]")]

Sensitivity = Annotated[
    float | None,
    Option(help="Fit the threshold to find this share of validation's positives. [default: threshold 0.5]"),
]
Precisions = Annotated[list[str] | None, Option(help="Try only this, besides fp32. May be repeated.")]
Notes = Annotated[str, Option(help="Markdown for the top of the model card.")]

Epochs = Annotated[int | None, Option(help="The most epochs to train.")]
Limit = Annotated[int | None, Option(help="Use at most this many patches of each split.")]
Rate = Annotated[float | None, Option(help="The learning rate. [default: the optimizer's]")]
TrainBatch = Annotated[int | None, Option("--batch-size", help="Patches in a step. [default: 64]")]
Seed = Annotated[int | None, Option(help="Seeds the weights, order and augmentation, but not the split. [default: 0]")]
Workers = Annotated[int | None, Option(min=0, max=256, help="Augmenting processes. They do not change the result.")]
