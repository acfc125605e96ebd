"""The recipe's last stage: teach a model of patches the atlas's real tissue, and measure it on cases left out."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from atlas import Region

from sentinode.cli.terminal import TERMINAL
from sentinode.data.splitting.splits import Split
from sentinode.export.adapting.from_slides.candidate import Candidate
from sentinode.export.fitting import fit_temperature
from sentinode.export.writing import replacing_bundle, sole_bundle_writer
from sentinode.formats.bundle import Bundle, Manifest
from sentinode.formats.seen import SeenPatches
from sentinode.formats.slide import LesionRule
from sentinode.logits import probabilities
from sentinode.progress import SILENT
from sentinode.quality.judging import Quality
from sentinode.serve.slides import read_results, scan_slides
from sentinode.slides.results.stored import StoredSlide
from sentinode.system.machine import usable_cores
from sentinode.train.loop.hardware import Hardware
from sentinode.train.networks.checkpoints import bundle_checkpoints
from sentinode.train.networks.network import scoring_network
from sentinode.train.runs.tuning import with_offsets
from sentinode.train.tissue.lessons import Portions
from sentinode.train.tissue.rounds import Plan, learn_from_tissue
from sentinode.train.tissue.windows import Field, Windows

PLAN = Plan(6, Portions(benign=8500, tumour=3000, known=22_000, restained_known=4000), 0.5, share_of_change=0.9)
#: Nearly half of the training patches are tumour, and hardly any of a node's windows. This is taken off the log-odds.
PRIOR = 0.5
#: Each fold has tumour, and the two cases with germinal centres lie apart. A case that is not named joins the last.
FOLDS = (
    {"venous-invasion", "ovarianserousmicropapillary", "enterobius-vermicularis", "parasite", "endometriosis"}
    | {"keloid-scar", "morphea"},
    {"carcinogenesis", "anthracosis", "fibrosis", "ochronosis", "BS30", "ganglioneuroma"}
    | {"pancreas-undifferentiated-osteoclast"},
)
# Each window of these counts as if the model had called it tumour, since it may do so in another stain.
_ALWAYS_HARD = "germinal"
# Benign epithelium is learned as tumour, since none belongs in a node, but from fewer of its windows.
_EVERY_NTH_WINDOW = {"normal": 2, "tumour": 1, "epithelium": 3}


@dataclass(frozen=True)
class Teaching:
    """A model of patches, those patches, and the tissue that it is to learn."""

    base: Bundle
    split: Split
    benign: Windows
    tumour: Windows
    machine: dict[str, Any]

    @classmethod
    def of(cls, base: Bundle, split: Split, regions: Sequence[Region], out: Path, **machine: Any) -> "Teaching":
        """The base model scans the regions into `out`, which gives each window its first score."""
        regions = [region for region in regions if region.label in _EVERY_NTH_WINDOW]
        scans = scan(base, regions, out, **machine)
        benign = [_field(region, scans[region]) for region in regions if region.label == "normal"]
        tumour = [_field(region, scans[region]) for region in regions if region.label != "normal"]
        size = base.manifest.data.height, base.manifest.data.width
        return cls(base, split, Windows(benign, *size), Windows(tumour, *size), machine)

    def without(self, cases: Collection[str], folder: Path) -> Bundle:
        """The FP32 bundle in `folder` of a model that has learned from the other cases."""
        if Manifest.is_in(folder):
            return Bundle.open(folder)
        hardware = Hardware.choose(**self.machine)
        [checkpoint] = bundle_checkpoints(self.base)
        benign, tumour = self.benign.without(cases), self.tumour.without(cases)
        checkpoint = learn_from_tissue(checkpoint, benign, tumour, self.split.train, PLAN, hardware, TERMINAL)
        checkpoint = with_offsets(checkpoint, np.array([0, -PRIOR]))
        valid = self.split.valid
        [logits] = hardware.exact().logits([scoring_network(checkpoint).to(hardware.device)], valid)
        manifest = self.base.manifest.model_copy(update={"temperature": fit_temperature(logits, valid.truth)})
        threads = self.machine["threads"] or usable_cores()
        candidate = Candidate.of(manifest, [checkpoint], valid.sample(256), ["fp32"], hardware, threads, SILENT)
        with sole_bundle_writer(folder), replacing_bundle(folder) as draft:
            candidate.write(draft, SeenPatches.read(self.base.folder, self.base.manifest), "A step of the recipe.")
        return Bundle.open(folder)


def folds_of(regions: Sequence[Region]) -> list[set[str]]:
    """The cases of each fold."""
    return [*FOLDS, {region.case for region in regions}.difference(*FOLDS)]


def scan(bundle: Bundle, regions: Sequence[Region], out: Path, **machine: Any) -> dict[Region, StoredSlide]:
    """Each region's result."""
    scan_slides(bundle.folder, [region.path for region in regions], out, **machine)
    by_source = {Path(slide.result.summary.source).resolve(): slide for slide in read_results(out)}
    return {region: by_source[region.path.resolve()] for region in regions}


def _field(region: Region, slide: StoredSlide) -> Field:
    """All the windows of tissue, also those whose colour the scan would not judge."""
    rows, columns = np.divmod(slide.scan.cells, slide.grid.columns)
    wanted = (slide.scan.quality != Quality.BACKGROUND) & ((rows + columns) % _EVERY_NTH_WINDOW[region.label] == 0)
    scores = probabilities(slide.scan.logits[wanted])[:, slide.settings.positive]
    if _ALWAYS_HARD in region.content:
        scores = scores + 1
    corners = np.column_stack([rows, columns])[wanted] * slide.settings.stride
    return Field(region.case, tifffile.imread(region.path), corners, scores)


def lesion_threshold(held_out: dict[Region, StoredSlide]) -> float:
    """The highest, in hundredths, at which nine in ten regions of tumour have a lesion.

    Misses decide, since the benign regions were picked for their mimics. A threshold that cleared 24 in 25 of those
    would lose a third of the carcinomas.
    """
    scores = [slide.result.summary.probability or 0 for region, slide in held_out.items() if region.label == "tumour"]
    return math.floor(100 * sorted(scores)[len(scores) // 10]) / 100


def figures_by_case(results: dict[Region, StoredSlide], threshold: float) -> str:
    """A Markdown table of what the rule finds in the regions."""
    by_case = defaultdict(list)
    for region, slide in results.items():
        findings = slide.findings_under(LesionRule(threshold=threshold))
        row = slide.result.summary
        entry = region.label, findings, (row.scanned_mm2 or 0) + (row.missed_mm2 or 0)
        by_case[region.case].append(entry)
        by_case["All"].append(entry)
    lines = [
        "| Case | Benign regions with a lesion | Largest, mm | Spots per mm² | Regions of tumour with a lesion |",
        "|---|---|---|---|---|",
    ]
    for case in sorted(by_case, key=lambda case: (case == "All", case.lower())):
        benign = [(findings, mm2) for label, findings, mm2 in by_case[case] if label == "normal"]
        tumour = [bool(findings.lesions) for label, findings, _ in by_case[case] if label == "tumour"]
        sizes = [findings.lesions[0].diameter_mm for findings, _ in benign if findings.lesions]
        spots = sum(findings.spots_found + len(findings.lesions) for findings, _ in benign)
        cells = [
            case,
            f"{len(sizes)} of {len(benign)}",
            f"{max(sizes):.2f}" if sizes else "",
            f"{spots / sum(mm2 for _, mm2 in benign):.2f}" if benign else "",
            f"{sum(tumour)} of {len(tumour)}" if tumour else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
