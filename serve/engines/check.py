"""The engine's check: it must give the probes' stored logits in every way that it will be run."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from sentinode.arrays import Floats, Ints, Pixels
from sentinode.errors import UnavailableError
from sentinode.formats.bundle import Bundle
from sentinode.serve.engines.engine import Engine
from sentinode.serve.runtimes.interface import EnginePlan, Lane
from sentinode.system.ordered import in_order

_PROBES_ALONG_A_REGION = 4


@dataclass(frozen=True)
class _Inputs:
    """Patches or regions that hold the probes."""

    #: uint8 [N,H,W,3].
    pixels: Pixels
    #: [K]: which of an input's rows of logits belong to probes.
    rows: Ints
    #: [N,K,classes]: what those rows must be.
    logits: Floats


def check_engine(engine: Engine, bundle: Bundle, variant: str) -> None:
    """Raise unless the engine gives the logits that the variant gave at export. Nothing else may be using it.

    All its lanes run at once, as they will in use.
    """
    stored = bundle.manifest.variants[variant]
    inputs = _probe_inputs(bundle, engine.plan, np.array(stored.probe_logits))
    with engine.every_lane() as lanes:
        counts = _batches_to_run(engine, inputs_per_lane=math.ceil(len(inputs.pixels) / len(lanes)))
        # A batch size is often a multiple of the number of probes, and a step of that size would go nowhere.
        odd_step = engine.plan.batch_size // 2 * 2 + 1

        def check_lane(number: int) -> None:
            for turn, count in enumerate(counts):
                # Each batch starts at another probe, so an answer left from the last run or another lane is wrong.
                first = number * len(inputs.pixels) // len(lanes) + turn * odd_step
                error = _largest_error(lanes[number], engine.plan, inputs, first, count)
                # Written so that an error which is not a number fails too.
                if not error <= stored.probe_tolerance:
                    raise UnavailableError(
                        f"The {variant} engine for {engine.runtime.name} gives wrong answers on this machine: at a "
                        f"batch of {count}, its logits are off by {error:.3g} (limit {stored.probe_tolerance:.3g})."
                    )

        list(in_order(check_lane, range(len(lanes)), len(lanes)))


def _batches_to_run(engine: Engine, inputs_per_lane: int) -> list[int]:
    """The sizes of a lane's batches: each compiled size until it has settled, then an odd one."""
    largest, *smaller = engine.runtime.compiled_sizes(engine.plan)
    repeats = engine.runtime.settling_runs + 1
    counts = [largest] * max(repeats, math.ceil(inputs_per_lane / largest))
    for size in smaller:
        counts += [size] * repeats
    if largest > 1:
        next_odd_size_down = largest - 1 if largest % 2 == 0 else largest - 2
        counts.append(next_odd_size_down)
    return counts


def _largest_error(lane: Lane, plan: EnginePlan, inputs: _Inputs, first: int, count: int) -> float:
    """Run `count` inputs, going round from number `first`. A result of the wrong shape is infinitely wrong."""
    chosen = (first + np.arange(count)) % len(inputs.pixels)
    lane.pixels[:count] = inputs.pixels[chosen]
    logits = lane.run(count)
    if logits.shape != (count * plan.windows, plan.classes):
        return math.inf
    of_probes = logits.reshape(count, plan.windows, plan.classes)[:, inputs.rows]
    return float(np.abs(of_probes - inputs.logits[chosen]).max())


def _probe_inputs(bundle: Bundle, plan: EnginePlan, logits: Floats) -> _Inputs:
    """The probes themselves or, for a dense engine, regions that have them spread from corner to corner."""
    probes = bundle.probes()
    stride = bundle.manifest.dense_stride
    if plan.windows == 1 or stride is None:
        return _Inputs(probes, np.array([0]), logits[:, None])
    _, height, width, _ = probes.shape
    rows = (plan.height - height) // stride + 1
    columns = (plan.width - width) // stride + 1
    windows = list(product(_spread(rows, height, stride), _spread(columns, width, stride)))
    # Two regions at least, so that one run differs from the next.
    count = max(2, math.ceil(len(probes) / len(windows)))
    regions = np.full((count, *plan.input_shape[1:]), 255, np.uint8)
    chosen = np.empty((count, len(windows)), np.int64)
    for region in range(count):
        first = region * len(probes) // count
        chosen[region] = (first + np.arange(len(windows))) % len(probes)
        for probe, (row, column) in zip(probes[chosen[region]], windows, strict=True):
            top = row * stride
            left = column * stride
            regions[region, top : top + height, left : left + width] = probe
    logit_rows = np.array([row * columns + column for row, column in windows])
    return _Inputs(regions, logit_rows, logits[chosen])


def _spread(windows: int, size_px: int, stride: int) -> list[int]:
    """Some of the windows along a region's side, from the first to the last, that do not overlap."""
    fitting = (windows - 1) // math.ceil(size_px / stride) + 1
    spread: list[int] = np.linspace(0, windows - 1, min(_PROBES_ALONG_A_REGION, fitting)).astype(int).tolist()
    return spread
