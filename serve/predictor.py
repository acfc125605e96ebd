"""The predictor: from patches to checked scores."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self, Unpack

import numpy as np

from sentinode import __version__
from sentinode.arrays import Floats, Pixels
from sentinode.data import PatchSet
from sentinode.data.sources.rescaling import Rescaling
from sentinode.engine_options import EngineKeywords, EngineOptions
from sentinode.errors import Refusal, UsageError
from sentinode.formats.bundle import Bundle
from sentinode.progress import SILENT, Progress
from sentinode.quality.judging import ColourDrift, describe
from sentinode.serve.engines.choice import PATCHES, Workload, choose_engine, find_bundle, precision_of
from sentinode.serve.engines.engine import Engine
from sentinode.serve.engines.lifetimes import keep_in_forked_children
from sentinode.serve.inputs import Patches, Paths, open_patches
from sentinode.serve.scores import Scores, score_columns
from sentinode.system.ordered import in_order
from sentinode.system.outputs import recorded
from sentinode.tables import stream_table

# Batches are handed on in groups of about this many patches, so that Python's cost for each stays small.
_GROUP_PATCHES = 512


@dataclass(frozen=True)
class Written:
    """How many rows a file got, and the inputs that got none."""

    rows: int
    refused: tuple[Refusal, ...]


class _Batch(NamedTuple):
    patches: PatchSet
    #: The place of its first patch in the whole input.
    first: int
    #: Whether it ends its set, whose file can then be closed.
    is_last: bool


class Predictor:
    """A bundle on an engine. It is safe to share among threads, but not with forked processes."""

    def __init__(
        self,
        bundle: str | Path | Bundle,
        *,
        batch_size: int | None = None,
        workload: Workload = PATCHES,
        progress: Progress = SILENT,
        **engine: Unpack[EngineKeywords],
    ) -> None:
        self.bundle = find_bundle(bundle)
        self.manifest = self.bundle.manifest
        self.progress = progress
        self._process_id = os.getpid()
        self.variant, self._engine = choose_engine(self.bundle, EngineOptions(**engine), batch_size, workload, progress)
        keep_in_forked_children(self._engine)
        progress.note("Running on {runtime} ({device}) in {precision}.".format(**self.made_with))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if os.getpid() == self._process_id:
            self._engine.close()

    def __reduce__(self) -> NoReturn:
        raise UsageError("A Predictor cannot be copied, or sent to another process. Make one in each worker.")

    @property
    def engine(self) -> Engine:
        """What runs the graph. A fork copies none of its threads, so in a child it would wait for ever."""
        if os.getpid() != self._process_id:
            raise UsageError(
                "This Predictor was made before the process forked, and cannot run in the child. Make one in each "
                "worker. On a GPU, also start the workers with multiprocessing's 'spawn' method."
            )
        return self._engine

    @property
    def made_with(self) -> dict[str, Any]:
        """What every result records of the model and the engine."""
        return {
            "model_sha256": self.manifest.sha256,
            "runtime": self.engine.runtime.name,
            "device": self.engine.runtime.device,
            "precision": precision_of(self.variant),
            "engine": self.engine.runtime.identity,
            "sentinode": __version__,
        }

    def predict(self, patches: Patches, *, spacing_um: float | None = None) -> Scores:
        """Score one PIL image or uint8 [H,W,3] array, a list of them, an [N,H,W,3] array, a patch set, or paths.

        Given their `spacing_um`, patches may be of any size: their centre is scored, at the model's spacing.
        """
        sets, refused = self._open(patches, spacing_um)
        scores = Scores.joined(self.manifest, list(self.stream(sets)))
        return replace(scores, refused=(*refused, *scores.refused))

    def write_scores(
        self, inputs: Paths, out: str | Path, *, spacing_um: float | None = None, overwrite: bool = False
    ) -> Written:
        """Score image files, folders and HDF5 files into the CSV file `out`, in memory that stays flat."""
        sets, refused = self._open(inputs, spacing_um)
        made_with = self.made_with | {"inputs_sha256": [patches.source.signature() for patches in sets]}
        if spacing_um is not None:
            made_with["spacing_um"] = spacing_um
        count = 0

        def rows() -> Iterator[tuple[Any, ...]]:
            nonlocal count
            for scores in self.stream(sets):
                refused.extend(scores.refused)
                count += len(scores.ids)
                yield from scores.rows()

        with recorded(Path(out), made_with, overwrite) as (scratch, record):
            stream_table(scratch, score_columns(self.manifest), rows())
            record.update(rows=count, refused=[refusal._asdict() for refusal in refused])
        return Written(count, tuple(refused))

    def _open(self, patches: Patches, spacing_um: float | None) -> tuple[list[PatchSet], list[Refusal]]:
        facts = self.manifest.data
        return open_patches(patches, facts.shape, Rescaling.to_model(facts, spacing_um))

    def stream(self, sets: Sequence[PatchSet], alter: Callable[[Pixels], None] | None = None) -> Iterator[Scores]:
        """Scores in order, a group at a time. `alter` may change each batch in place before it is scored."""
        scored = self._scored_batches(sets, alter)
        batches_in_group = max(1, _GROUP_PATCHES // self.engine.plan.batch_size)
        drift = ColourDrift(self.manifest.quality)
        total = sum(len(patches) for patches in sets)
        done = 0
        while True:
            parts = list(islice(scored, batches_in_group))
            if not parts:
                break
            scores = Scores.joined(self.manifest, parts)
            drift.add(scores.described)
            done += len(scores) + len(scores.refused)
            self.progress.update("Scoring", done, total)
            yield scores
        warning = drift.warning() if alter is None else None
        if warning:
            self.progress.note(str(warning))

    def _scored_batches(self, sets: Sequence[PatchSet], alter: Callable[[Pixels], None] | None) -> Iterator[Scores]:
        """Each thread reads a batch straight into a lane and runs it, so one's reading overlaps another's compute."""
        size = self.engine.plan.batch_size

        def batches() -> Iterator[_Batch]:
            first = 0
            for patches in sets:
                for start in range(0, len(patches), size):
                    stop = start + size
                    yield _Batch(patches[start:stop], first + start, is_last=stop >= len(patches))
                first += len(patches)

        def score(batch: _Batch) -> tuple[_Batch, Scores]:
            return batch, self._score_batch(batch.patches, batch.first, alter)

        batch_count = sum(math.ceil(len(patches) / size) for patches in sets)
        threads = min(self.engine.runtime.lanes, batch_count)
        for batch, scores in in_order(score, batches(), threads):
            if batch.is_last:
                batch.patches.source.release()
            yield scores

    def _score_batch(self, batch: PatchSet, first: int, alter: Callable[[Pixels], None] | None) -> Scores:
        """At most the engine's batch of patches, on the calling thread. Their places count from `first`."""
        with self.engine.lane() as lane:
            pixels = lane.pixels[: len(batch)]
            refused = batch.source.read(batch.rows, pixels, self.manifest.data.shape)
            if alter is not None:
                alter(pixels)
            described = describe(pixels)
            logits = lane.run(len(batch))
        for place, reason in self.reasons_to_refuse(logits, described).items():
            refused.setdefault(place, Refusal(batch.name_of(place), reason))
        return Scores.of_batch(self.manifest, batch.ids, logits, described, refused, first)

    def reasons_to_refuse(self, logits: Floats, described: Floats) -> dict[int, str]:
        """The places of the patches whose logits must not be given out, each with the rest of a sentence about it."""
        not_finite = np.flatnonzero(~np.isfinite(logits).all(axis=1)).tolist()
        grey = np.flatnonzero(self.manifest.quality.wrongly_grey(described)).tolist()
        reasons = dict.fromkeys(not_finite, f"gets a score that is not finite in {self.variant}.")
        return reasons | dict.fromkeys(grey, "is grey, but the model takes colour patches.")
