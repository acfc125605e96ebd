"""Migrating the slide records of format version 1, which release 0.1.0 wrote. Reading one changes no file."""

import hashlib
import json
from pathlib import PurePath
from typing import Any

_FILES = ("scan.npz", "windows.csv", "lesions.csv", "lesions.geojson", "heatmap.png", "report.html")
_UNCHECKED = "Release 0.1.0 scanned this slide, and did not check its focus, ink or stain. It cannot be called clear."


def result(old: dict[str, Any]) -> dict[str, Any]:
    """`slide.json`."""
    settings = dict(old["made_with"])
    identity = settings.pop("slide")
    summary = _summary(old["summary"], settings["model_sha256"])
    summary["warnings"] = list(old["warnings"])
    if summary["probability"] is not None:
        summary["warnings"].append(_UNCHECKED)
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
        "files": dict.fromkeys([*_FILES, f"{summary['slide']}.csv"]),
    }


def batch(old: dict[str, Any]) -> dict[str, Any]:
    """`slides.json`."""
    return {"earlier_rows": [_summary(row, old["made_with"]["model_sha256"]) for row in old["slides"]]}


def _summary(old: dict[str, Any], model_sha256: str) -> dict[str, Any]:
    if old["lesions"]:
        verdict = "lesion"
    elif old["status"] == "ok":
        # Its rule missed small lesions, and nothing checked that the tissue could be judged.
        verdict = "suspicious"
    else:
        verdict = "incomplete"
    return old | {"model_sha256": model_sha256, "verdict": verdict}
