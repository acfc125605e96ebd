"""Import: from a classifier that was trained elsewhere to a bundle on disk."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from torch import nn

from sentinode import gate
from sentinode.arrays import Floats, Pixels
from sentinode.data import PatchSet
from sentinode.data.splitting.splits import Split, split_data
from sentinode.errors import InputError, UsageError, local_path, some
from sentinode.export import fitting
from sentinode.export.assembly import SourceModel, assemble
from sentinode.export.graphs.onnx_files import as_file
from sentinode.export.graphs.reference import in_chunks
from sentinode.export.graphs.variants import VARIANTS, variant_names
from sentinode.export.importing.foreign import ForeignModel, module_to_onnx, read_onnx
from sentinode.export.importing.label_check import check_against_labels
from sentinode.export.importing.wrapping import Readout, bundle_graph, graph_multiply_adds
from sentinode.export.request import BundleRequest
from sentinode.export.writing import bundle_files, replacing_bundle, sole_bundle_writer, write_bundle
from sentinode.formats.bundle import Bundle, Member, RecordedSettings
from sentinode.formats.data import DataFacts, DataOptions
from sentinode.formats.imported import ImportSettings, Preprocessing
from sentinode.formats.seen import SeenPatches
from sentinode.progress import SILENT, Progress
from sentinode.settings import Setting
from sentinode.system.atomic import real_path
from sentinode.system.machine import usable_cores
from sentinode.wording import count

_CHECKED_PATCHES = 512
_READOUT_PATCHES = 256
# An odd number, which no exporter's example batch is likely to have been.
_BATCH_TRIAL_PATCHES = 7
_ENOUGH_TO_GATE = 1000
# About where patches that a model has not seen put its lesion threshold.
_USUAL_LESION_THRESHOLD = 0.9


def import_model(
    model: str | Path | nn.Module,
    data: str | Path,
    out: str | Path,
    *,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    resize_px: int | None = None,
    classes: Sequence[str] | None = None,
    positive: str | None = None,
    groups: str | Path | None = None,
    spacing_um: float | None = None,
    calibrate: bool = False,
    sensitivity: float | None = None,
    precisions: Sequence[str] = tuple(VARIANTS),
    trust: bool = False,
    notes: str = "",
    threads: int | None = None,
    overwrite: bool = False,
    progress: Progress = SILENT,
) -> Bundle:
    """Write the bundle of an ONNX file, or of a network that takes float [N,3,H,W].

    `mean` and `std` are for pixels from 0 to 1, and `classes` names the model's outputs in order. The labels of `data`
    must bear them out, unless `trust`. The scores are the model's own, unless `calibrate`.
    """
    folder = Path(out)
    threads = threads or usable_cores()
    variants = variant_names(precisions)
    preprocessing = _preprocessing(mean, std, bgr, resize_px)
    options = DataOptions.checked(positive=positive, spacing_um=spacing_um)
    source = model if isinstance(model, nn.Module) else _read_file(model, folder)
    split = split_data(data, options, groups=groups, progress=progress)
    for refusal in split.refused:
        progress.note(f"Left out: {refusal.source} {refusal.reason}")
    facts = split.record.facts
    fitting.check_sensitivity(sensitivity, facts.positive)

    if isinstance(source, nn.Module):
        progress.note("Writing the ONNX graph.")
        source = module_to_onnx(source, resize_px or facts.height, resize_px or facts.width)
    name = type(model).__name__ if isinstance(model, nn.Module) else str(model)
    foreign = ForeignModel(source, name, facts.shape, resize_px, len(facts.classes), threads)
    settings = ImportSettings(
        preprocessing=preprocessing, output_classes=_output_classes(classes, foreign, facts), calibrated=calibrate
    )
    member = Member(
        settings=RecordedSettings.model_validate(settings.model_dump(mode="json")),
        weights_sha256=_sha256(source),
        best_epoch=0,
    )
    valid_is_learned = not split.flat and facts.split_by != "official"
    if valid_is_learned and (calibrate or sensitivity is not None):
        raise InputError(
            f"{data} has a training split and no validation split, so the model may have learned from every patch that "
            "could calibrate it. Add a valid/ split, or name a folder of patches that it has not seen."
        )
    if split.flat:
        facts = facts.model_copy(update={"given_train_fingerprint": ""})
    request = BundleRequest((member,), facts, 1, sensitivity, variants, notes)
    with sole_bundle_writer(folder):
        done = None if overwrite else request.already_in(folder)
        if done is not None:
            progress.note(f"{folder} already holds this bundle.")
            return done

        # The right settings stand out most on patches that the model has learned from.
        checked = split.train.sample(_CHECKED_PATCHES)
        readout = _readout(foreign, settings, facts, checked[:_READOUT_PATCHES].pixels())
        doubts = _check(foreign, settings, readout, facts, checked, trust, progress)

        train, valid = _calibration_and_gate_patches(split)
        source_model = replace(_source_model(foreign, settings, readout, facts, valid, progress), warnings=doubts)
        if valid_is_learned:
            source_model = _with_cautious_lesion_threshold(source_model, progress)
        source_model = replace(source_model, fitted_on=tuple(sorted(split.seen.slides)))
        parts = assemble(request, source_model, train, valid, threads, progress)
        if facts.spacing_um is None:
            progress.note(
                f"The patches' spacing is unknown, and scanning slides needs it. Give it with {Setting('spacing_um')}."
            )
        with replacing_bundle(folder) as draft:
            write_bundle(draft, parts.manifest, parts.graphs, [], parts.card, _seen(split))
        return Bundle.open(folder)


def _sha256(model: onnx.ModelProto) -> str:
    """Of the graph's file, and then of its external data if it has any."""
    digest = hashlib.sha256()
    with as_file(model) as path:
        for file in sorted(path.parent.iterdir()):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _source_model(
    foreign: ForeignModel,
    settings: ImportSettings,
    readout: Readout,
    facts: DataFacts,
    valid: PatchSet,
    progress: Progress,
) -> SourceModel:
    """The model in a bundle's graph, with a temperature that is fitted on `valid` if that was asked for."""
    logits = readout(_outputs(foreign, settings.preprocessing, valid, progress))
    temperature = fitting.fit_temperature(logits, valid.truth) if settings.calibrated else 1.0
    logits /= temperature
    readout = replace(readout, factors=[factor / temperature for factor in readout.factors])
    pixels = valid[:_BATCH_TRIAL_PATCHES].pixels()
    graph = bundle_graph(foreign, settings.preprocessing, readout, facts.shape, pixels)
    return SourceModel(
        graph=graph,
        temperature=temperature,
        multiply_adds=graph_multiply_adds(graph, pixels[0]),
        valid_logits=logits,
        lesion_threshold=fitting.lesion_threshold(logits, valid.truth, facts.positive),
    )


def _with_cautious_lesion_threshold(model: SourceModel, progress: Progress) -> SourceModel:
    """Normal patches that a model learned from score too low, so their threshold would give false lesions."""
    if model.lesion_threshold is None or model.lesion_threshold >= _USUAL_LESION_THRESHOLD:
        return model
    warning = (
        "The data has no patches that the model has not learned from, so its lesion threshold is the usual "
        f"{_USUAL_LESION_THRESHOLD}. Import it with a valid/ split to have one fitted."
    )
    progress.note(warning)
    return replace(model, lesion_threshold=_USUAL_LESION_THRESHOLD, warnings=[*model.warnings, warning])


def _preprocessing(
    mean: float | Sequence[float] | None, std: float | Sequence[float] | None, bgr: bool, resize_px: int | None
) -> Preprocessing:
    channels = {}
    for name, values in (("mean", mean), ("std", std)):
        if values is None:
            continue
        numbers = np.ravel(values).tolist()
        if len(numbers) not in (1, 3):
            raise UsageError(f"{Setting(name)} takes three numbers, for red, green and blue, or one for them all.")
        if max(numbers) > 1:
            raise UsageError(f"{Setting(name)} is for pixels from 0 to 1. Divide values for pixels up to 255 by 255.")
        channels[name] = numbers if len(numbers) == 3 else numbers * 3
    return Preprocessing.checked(**channels, bgr=bgr, resize_px=resize_px)


def _read_file(model: str | Path, folder: Path) -> onnx.ModelProto:
    if not isinstance(model, str | Path):
        raise UsageError(f"The model must be an ONNX file's path or an nn.Module, not a {type(model).__name__}.")
    path = local_path(model)
    if real_path(path) in [real_path(folder / name) for name in bundle_files(folder)]:
        raise UsageError(f"The bundle would replace {path}. Name another folder with {Setting('out')}.")
    return read_onnx(path)


def _output_classes(given: Sequence[str] | None, foreign: ForeignModel, facts: DataFacts) -> tuple[str, ...]:
    """The class of each output. A single output rises with the second of two, by default the positive one."""
    if given is None:
        positive_is_first = facts.positive == 0
        return facts.classes[::-1] if foreign.width == 1 and positive_is_first else facts.classes
    names = tuple(map(str, given))
    if sorted(names) != sorted(facts.classes):
        raise UsageError(f"{Setting('classes')} must name each of the data's classes once: {some(facts.classes, 20)}.")
    return names


def _readout(foreign: ForeignModel, settings: ImportSettings, facts: DataFacts, pixels: Pixels) -> Readout:
    columns = [settings.output_classes.index(name) for name in facts.classes]
    outputs = foreign.outputs(pixels, settings.preprocessing)
    gives_probabilities = foreign.activation is None and foreign.stays_in_unit_range(outputs)
    if foreign.width == 1 and gives_probabilities:
        return Readout(columns, [1.0, 1.0], of_probabilities=True)
    if foreign.width == 1:
        # The second of the model's classes gets the logit, and the first gets 0.
        return Readout(columns=[0, 0], factors=columns)
    if foreign.activation == "Sigmoid":
        # Each class has a probability of its own, and the positive one's is the score.
        assert facts.positive is not None
        return Readout(columns=[columns[facts.positive]] * 2, factors=[1 - facts.positive, facts.positive])
    add_up_to_one = gives_probabilities and np.allclose(outputs.sum(axis=1), 1, atol=1e-3)
    return Readout(columns, [1.0] * len(columns), of_probabilities=add_up_to_one)


def _check(
    foreign: ForeignModel,
    settings: ImportSettings,
    readout: Readout,
    facts: DataFacts,
    patches: PatchSet,
    trust: bool,
    progress: Progress,
) -> list[str]:
    """Raise if the labels show the settings to be wrong. Returns what the model card must say about them."""
    pixels = patches.pixels()
    check = check_against_labels(
        lambda preprocessing: readout(foreign.outputs(pixels, preprocessing)),
        settings,
        pixels,
        patches.truth,
        facts.classes,
        progress,
    )
    if check.failure and not trust:
        raise InputError(
            f"{foreign.name} was not imported. {check.failure} Give the settings that it was trained with or, "
            f"if you are sure of them, pass {Setting('trust', True)}."
        )
    doubts = [check.failure] if check.failure else list(check.doubts)
    for doubt in doubts:
        progress.note(doubt)
    if not doubts:
        progress.note(
            f"The labels bear out the normalisation and the class order: AUC {check.auc:.3f} "
            f"on {count(len(patches), 'patch', 'patches')}."
        )
    return [f"**At import, the labels cast doubt on this model.** {doubt}" for doubt in doubts]


def _calibration_and_gate_patches(split: Split) -> tuple[PatchSet, PatchSet]:
    """Nothing is trained here, so where we made the split and it leaves the gate few patches, the gate gets more."""
    if split.record.facts.split_by == "official" or len(split.valid) >= _ENOUGH_TO_GATE:
        return split.train, split.valid.sample(gate.MAX_PATCHES)
    return split.train[::2], PatchSet.joined([split.valid, split.train[1::2]])


def _outputs(foreign: ForeignModel, preprocessing: Preprocessing, patches: PatchSet, progress: Progress) -> Floats:
    score = partial(foreign.outputs, preprocessing=preprocessing)
    outputs = in_chunks(score, patches, "Scoring the model as it came", progress)
    if not np.isfinite(outputs).all():
        raise InputError(f"{foreign.name} gives scores that are not finite. Check its weights and its normalisation.")
    return outputs


def _seen(split: Split) -> SeenPatches:
    """A split that is named for training is taken to be what the model was trained on. A flat set may be anything."""
    every_patch = split.seen.train | split.seen.valid
    if split.flat:
        return SeenPatches(valid=every_patch)
    if split.record.facts.split_by == "official":
        return split.seen
    return SeenPatches(train=every_patch)
