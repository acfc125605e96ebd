"""Slide results of earlier format versions, as today's. Reading one changes no file.

Release 0.1.0 wrote version 1, and release 0.2.0 version 2.
"""

import csv
import hashlib
import io
import json
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

import numpy as np

from sentinode.causes import Cause
from sentinode.settings import Setting

_VERSION_1_FILES = ("scan.npz", "windows.csv", "lesions.csv", "lesions.geojson", "heatmap.png", "report.html")
_JUDGED, _UNREADABLE = 0, 5
#: The settings that version 2's sentences can name.
_SETTINGS = (
    Setting("force_spacing", True),
    Setting("out"),
    Setting("overwrite", True),
    Setting("precision", "fp32"),
    Setting("spacing_um"),
    Setting("stride"),
)
#: How each of the sentences begins that both versions kept for whoever runs the command. They always came last.
_ADVICE_STARTS = (
    " Change --out",
    " Check the model on labelled patches",
    " Give the scanner's figure with --mpp",
    " If that figure is wrong",
    " Move it, or change --out",
    " Raise --stride",
    " Scan it at a higher magnification or,",
    " Try --precision",
)
_RESPELLINGS = {
    **{setting.as_keyword(): setting.as_flag() for setting in _SETTINGS},
    # Version 1 had these flags amid a warning that a pathologist must read.
    ", from --mpp": "",
    ": leave --mpp out for this slide": "",
    " um per pixel": " µm per pixel",
    " mm2 was not scanned": " mm² was not scanned",
    "`convert-ome`": "convert-ome",
}


def result(old: dict[str, Any]) -> dict[str, Any]:
    """`slide.json`."""
    if old["format_version"] == 1:
        old = _result_as_version_2(old)
    summary = _summary(old["summary"])
    if not old.get("quality_checked", True) and summary.get("probability") is not None:
        unchecked = Cause("quality_unchecked")
        summary["cautions"] = [*(each for each in summary["cautions"] if str(each) != str(unchecked)), unchecked]
    return old | {"format_version": 3, "summary": summary}


def batch(old: dict[str, Any]) -> dict[str, Any]:
    """`slides.json`."""
    if old["format_version"] == 1:
        old = _batch_as_version_2(old)
    # Version 1 gave no folder to a slide that it refused or never reached.
    without_folder = [row for row in old.get("earlier_rows", ()) if row["status"] in ("refused", "pending")]
    rows = {"awaited": list(map(_summary, old.get("awaited", ()))), "earlier_rows": list(map(_summary, without_folder))}
    return old | rows | {"format_version": 3}


def scan(arrays: dict[str, Any]) -> dict[str, Any]:
    """`scan.npz`, which has no version of its own."""
    if "quality" not in arrays:
        # Version 1 knew only whether a window could be read.
        is_unread = np.isnan(arrays["logits"]).any(axis=1)
        arrays = arrays | {"quality": np.where(is_unread, _UNREADABLE, _JUDGED).astype(np.uint8)}
    if "cautions" not in arrays:
        cautions = [asdict(cause(str(words))) for words in arrays.get("warnings", ())]
        arrays = arrays | {"cautions": json.dumps(cautions)}
    return arrays


def cause(sentences: str) -> Cause:
    """A reason or a warning that was stored in words."""
    for old, new in _RESPELLINGS.items():
        sentences = sentences.replace(old, new)
    end = min((sentences.rindex(start) for start in _ADVICE_STARTS if start in sentences), default=len(sentences))
    return Cause.of("worded_earlier", text=sentences[:end], advice=sentences[end:].strip())


def _summary(old: dict[str, Any]) -> dict[str, Any]:
    new = dict(old)
    reason = new.pop("reason", None)
    new["cause"] = cause(reason) if reason else None
    new["cautions"] = [cause(warning) for warning in new.pop("warnings", ())]
    return new


def _result_as_version_2(old: dict[str, Any]) -> dict[str, Any]:
    settings = dict(old["made_with"])
    identity = settings.pop("slide")
    summary = _summary_as_version_2(old["summary"], settings["model_sha256"]) | {"warnings": old["warnings"]}
    missed_mm2 = summary["missed_mm2"]
    return {
        "summary": summary,
        "file_name": PurePath(summary["source"]).stem,
        "content": {"stamp": identity["signature"], "quickhash": identity["quickhash"]},
        "result_id": hashlib.sha256(json.dumps(old, sort_keys=True).encode()).hexdigest()[:16],
        "settings": settings,
        "engine": old["engine"],
        "grid": old["grid"],
        "level": old["level"],
        "lesions": old["lesions"],
        "missed_mm2": {"unreadable": missed_mm2} if missed_mm2 else {},
        "quality_checked": False,
        "files": dict.fromkeys([*_VERSION_1_FILES, f"{summary['slide']}.csv"]),
    }


def _batch_as_version_2(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept no hash of `slides.csv`. Its rows tell what that file was, until someone edited it."""
    model_sha256 = old["made_with"]["model_sha256"]
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow([*next(iter(old["slides"]), ()), "model_sha256"])
    writer.writerows([*row.values(), model_sha256] for row in old["slides"])
    table_sha256 = hashlib.sha256(table.getvalue().encode(errors="backslashreplace")).hexdigest()
    return {
        "tables": {"slides.csv": [table_sha256]},
        "earlier_rows": [_summary_as_version_2(row, model_sha256) for row in old["slides"]],
    }


def _summary_as_version_2(old: dict[str, Any], model_sha256: str) -> dict[str, Any]:
    if old["lesions"]:
        verdict = "lesion"
    elif old["status"] == "ok":
        # Its rule missed small lesions, and nothing checked that the tissue could be judged.
        verdict = "suspicious"
    else:
        verdict = "incomplete"
    return old | {"model_sha256": model_sha256, "verdict": verdict}
