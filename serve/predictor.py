"""The predictor: the only path from pixels to scores."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from sentinode import __version__
from sentinode.arrays import Pixels
from sentinode.data import PatchSet
from sentinode.errors import Refusal, UsageError
from sentinode.formats.bundle import Bundle
from sentinode.ordered import in_order
from sentinode.progress import SILENT, Progress
from sentinode.quality import ColourDrift, describe
from sentinode.results import recorded
from sentinode.serve.choice import choose_engine, find_bundle
from sentinode.serve.inputs import open_inputs
from sentinode.serve.scores import Scores, score_columns
from sentinode.tables import stream_table

# Batches are handed on in groups of about this many patches, so that Python's cost for each stays small.
_GROUP_PATCHES = 512

Paths = str | Path | Sequence[str | Path]


@dataclass(frozen=True)
class Written:
    """How many rows a file got, and the inputs that got none."""

    rows: int
    refused: tuple[Refusal, ...]


class Predictor:
    """A bundle on an engine. It is safe to share among threads."""

    def __init__(
        self,
        bundle: str | Path | Bundle,
        *,
        runtime: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        threads: int | None = None,
        batch_size: int | None = None,
        progress: Progress = SILENT,
    ) -> None:
        self.bundle = find_bundle(bundle)
        self.manifest = self.bundle.manifest
        self.progress = progress
        self.variant, self.engine = choose_engine(
            self.bundle, runtime, device, precision, threads, batch_size, progress
        )
        progress.note("Running on {runtime} ({device}) in {precision}.".format(**self.made_with))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.engine.close()

    @property
    def made_with(self) -> dict[str, Any]:
        """What every result records of the model and the engine."""
        return {
            "model_sha256": self.manifest.sha256,
            "runtime": self.engine.runtime.name,
            "device": self.engine.runtime.device,
            "precision": self.variant.partition("-")[0],
            "engine": self.engine.runtime.identity,
            "sentinode": __version__,
        }

    def predict(self, patches: Pixels | PatchSet | Paths) -> Scores:
        """Score a uint8 [N,H,W,3] array, a patch set, or image files, folders and HDF5 files."""
        if isinstance(patches, np.ndarray):
            patches = PatchSet.from_array(patches)
        sets, refused = ([patches], []) if isinstance(patches, PatchSet) else self._open(patches)
        scores = Scores.joined(self.manifest, list(self.stream(sets)))
        return replace(scores, refused=(*refused, *scores.refused))

    def write_scores(self, inputs: Paths, out: str | Path, *, overwrite: bool = False) -> Written:
        """Score image files, folders and HDF5 files into the CSV file `out`, in memory that stays flat."""
        sets, refused = self._open(inputs)
        signatures = [patches.source.signature() for patches in sets]
        count = 0

        def rows() -> Iterator[tuple[Any, ...]]:
            nonlocal count
            for scores in self.stream(sets):
                refused.extend(scores.refused)
                count += len(scores.ids)
                yield from scores.rows()

        with recorded(Path(out), self.made_with | {"inputs_sha256": signatures}, overwrite) as (scratch, record):
            stream_table(scratch, score_columns(self.manifest), rows())
            record.update(rows=count, refused=[refusal._asdict() for refusal in refused])
        return Written(count, tuple(refused))

    def _open(self, inputs: Paths) -> tuple[list[PatchSet], list[Refusal]]:
        paths = list(inputs) if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]
        if wrong := [type(path).__name__ for path in paths if not isinstance(path, str | Path)]:
            raise UsageError(f"Give paths, or one uint8 array of shape (N, height, width, 3), not {wrong[0]}.")
        return open_inputs(paths, self.manifest.data.shape)

    def stream(self, sets: Sequence[PatchSet], alter: Callable[[Pixels], None] | None = None) -> Iterator[Scores]:
        """Scores in order, a group at a time. `alter` may change each batch in place before it is scored.

        Each thread reads a batch straight into a lane and runs it, so one's reading overlaps another's compute.
        """
        size = self.engine.plan.batch_size
        starts = np.cumsum([0, *map(len, sets)]).tolist()
        batches = (
            (patches[start : start + size], first + start)
            for first, patches in zip(starts, sets, strict=False)
            for start in range(0, len(patches), size)
        )
        threads = min(self.engine.runtime.lanes, sum(-(-len(patches) // size) for patches in sets))
        scored = in_order(lambda batch: self.score_batch(*batch, alter), batches, threads)
        drift, done = ColourDrift(self.manifest.quality), 0
        while parts := list(islice(scored, max(1, _GROUP_PATCHES // size))):
            scores = Scores.joined(self.manifest, parts)
            drift.add(scores.described)
            done += len(scores.ids) + len(scores.refused)
            self.progress.update("Scoring", done, starts[-1])
            yield scores
        if alter is None and (warning := drift.warning()):
            self.progress.note(warning)

    def score_batch(self, batch: PatchSet, first: int = 0, alter: Callable[[Pixels], None] | None = None) -> Scores:
        """At most the engine's batch of patches, on the calling thread. Their places count from `first`."""
        with self.engine.lane() as lane:
            pixels = lane.pixels[: len(batch)]
            refused = batch.source.read(batch.rows, pixels, self.manifest.data.shape)
            if alter is not None:
                alter(pixels)
            described = describe(pixels)
            logits = lane.run(len(batch))
        for faulty, reason in (
            (self.manifest.quality.wrongly_grey(described), "is grey, but the model takes colour patches."),
            (~np.isfinite(logits).all(axis=1), f"gets a score that is not finite in {self.variant}."),
        ):
            for place in np.flatnonzero(faulty).tolist():
                refused.setdefault(place, Refusal(batch.name_of(place), reason))
        kept = np.ones(len(batch), bool)
        kept[list(refused)] = False
        refusals = tuple(refused[place] for place in sorted(refused))
        return Scores(
            self.manifest, first + np.flatnonzero(kept), batch.ids[kept], logits[kept], described[kept], refusals
        )
