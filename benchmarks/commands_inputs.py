"""The inputs of `commands.py`, made from real patches, in kinds that the other benchmarks do not use.

python benchmarks/commands_inputs.py DATA FOLDER
"""

import hashlib
import itertools
import sys
from pathlib import Path

import numpy as np
from commands_table import SIZES
from environments import ROOT
from PIL import Image

from sentinode.data import open_data

sys.path.append(str(ROOT))
from tests.made_slides import SIDE, mosaic, rectangle, write_ome, write_qupath

PATCHES_A_PATIENT = 50
SLIDES_A_CASE = 4
#: A slide's rows and columns, and its lesion's side, in patches.
SLIDE_SHAPE = (14, 18)
LESION_SIDE = 4
DOWNLOAD_BYTES = 5_000_000


class OtherSite:
    """Real patches as another site might have them: in a paler stain, and no two alike."""

    def __init__(self, data: Path) -> None:
        patches = open_data(data).splits["train"].sample(8192)
        self._pixels_by_label = [patches[patches.truth == label].pixels() for label in (0, 1)]
        self._rng = np.random.default_rng(0)

    def patches(self, label: int, count: int) -> np.ndarray:
        """uint8 [count,96,96,3], each turned at random and with a tint of its own."""
        pool = self._pixels_by_label[label]
        patches = np.empty((count, *pool.shape[1:]), np.uint8)
        for number in range(count):
            patch = np.rot90(self._rng.choice(pool), self._rng.integers(4))
            tint = self._rng.uniform(14, 18, 3).astype(np.float32)
            patches[number] = patch * np.float32(0.92) + tint
        return patches


def write_patients(folder: Path, site: OtherSite, count: int) -> None:
    """PNG files in `PATIENT/CLASS/` folders."""
    for patient, label in itertools.product(range(count // PATCHES_A_PATIENT), (0, 1)):
        class_folder = folder / f"patient{patient}" / str(label)
        class_folder.mkdir(parents=True)
        for number, patch in enumerate(site.patches(label, PATCHES_A_PATIENT // 2)):
            Image.fromarray(patch).save(class_folder / f"{patient}_{label}_{number}.png", compress_level=1)


def link_as_kaggle(folder: Path, patients: Path) -> None:
    """The same files as Kaggle's test set."""
    (folder / "test").mkdir(parents=True)
    rows = ["id,label"]
    for path in sorted(patients.rglob("*.png")):
        (folder / "test" / path.name).hardlink_to(path)
        rows.append(f"{path.stem},0")
    (folder / "sample_submission.csv").write_text("\n".join(rows))


def write_study(folder: Path, site: OtherSite, cells: int) -> None:
    """A study of learning rates, and 400 grey 32 px patches in MedMNIST's format to run it on."""
    rates = np.geomspace(1e-3, 1e-1, cells).round(5).tolist()
    (folder / "study.toml").write_text(
        'title = "Rates"\n'
        'settings = { backbone = "mobilenet_small", recipe = "plain", optimizer = "momentum", epochs = 1 }\n'
        f"axes = {{ lr = {rates} }}\n"
    )
    arrays = {}
    for split, count in (("train", 256), ("val", 72), ("test", 72)):
        patches = np.concatenate([site.patches(label, count // 2) for label in (0, 1)])
        centres = patches[:, 32:64, 32:64]
        arrays[f"{split}_images"] = centres.mean(axis=-1).astype(np.uint8)
        arrays[f"{split}_labels"] = np.repeat([0, 1], count // 2)
    np.savez(folder / "grey.npz", **arrays)


def write_slides(folder: Path, site: OtherSite, count: int) -> None:
    """OME-TIFF slides, every second one with a lesion, and their annotations, cases and diagnoses."""
    (folder / "slides").mkdir()
    cases, diagnoses = ["slide,case,node"], ["slide,label"]
    for number in range(count):
        name = f"slide{number}"
        has_lesion = number % 2 == 1
        plan = np.ones(SLIDE_SHAPE, int)
        if has_lesion:
            plan[LESION_SIDE : 2 * LESION_SIDE, LESION_SIDE : 2 * LESION_SIDE] = 2
            start, end = LESION_SIDE * SIDE, 2 * LESION_SIDE * SIDE
            write_qupath(folder / f"annotations/{name}.geojson", ("Tumor", rectangle(start, start, end, end)))
        pixels = mosaic(plan, site.patches(0, plan.size), site.patches(1, LESION_SIDE**2))
        write_ome(folder / f"slides/{name}.ome.tif", pixels, compression="zstd")
        case, node = divmod(number, SLIDES_A_CASE)
        cases.append(f"{name},case{case},{node}")
        diagnoses.append(f"{name},{'micro' if has_lesion else 'negative'}")
    (folder / "cases.csv").write_text("\n".join(cases))
    (folder / "diagnoses.csv").write_text("\n".join(diagnoses))


def write_mirror(folder: Path, count: int) -> None:
    """A copy of CAMELYON17's layout, whose slides are random bytes. `data fetch` checks them and does not open them."""
    (folder / "images").mkdir(parents=True)
    (folder / "stages.csv").write_text("patient,stage\n")
    content = np.random.default_rng(0).bytes(DOWNLOAD_BYTES)
    (folder / "content").write_bytes(content)
    md5 = hashlib.md5(content, usedforsecurity=False).hexdigest()
    names = [f"images/patient_{number:03}_node_0.tif" for number in range(count)]
    for name in names:
        (folder / name).hardlink_to(folder / "content")
    (folder / "checksums.md5").write_text("".join(f"{md5}  {name}\n" for name in names))


def write_shufflenet(path: Path, site: OtherSite) -> None:
    """A ShuffleNet V2, trained just enough to beat a guess, for pixels from 0 to 1."""
    import torch
    from torchvision import models

    torch.manual_seed(0)
    network = models.shufflenet_v2_x0_5(num_classes=2)
    optimizer = torch.optim.AdamW(network.parameters(), 2e-3)
    labels = torch.tensor([0] * 16 + [1] * 16)
    for _ in range(100):
        pixels = np.concatenate([site.patches(label, 16) for label in (0, 1)])
        images = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
    example = torch.zeros(2, 3, SIDE, SIDE)
    torch.onnx.export(network.eval(), (example,), path, dynamic_shapes=({0: "batch"},), verbose=False)


def write_inputs(data: Path, scratch: Path) -> None:
    """A folder of inputs for each size, and the model to import."""
    site = OtherSite(data)
    for name, size in SIZES.items():
        folder = scratch / name
        write_patients(folder / "to-learn", site, size.to_learn)
        write_patients(folder / "to-score", site, size.to_score)
        link_as_kaggle(folder / "kaggle", folder / "to-score")
        write_study(folder, site, size.cells)
        write_slides(folder, site, size.slides)
        write_mirror(folder / "mirror", size.downloads)
    write_shufflenet(scratch / "shufflenet.onnx", site)


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]), Path(sys.argv[2]))
