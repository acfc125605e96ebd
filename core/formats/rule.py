"""`rule.json`: a lesion rule that was fitted to a site's diagnosed slides, for later scans."""

from pathlib import Path

from pydantic import ValidationError

from sentinode.errors import InputError, UsageError
from sentinode.formats.slide import LesionRule
from sentinode.formats.stored import Record, explain
from sentinode.settings import Setting
from sentinode.tables import read_text


class FittedRule(Record):
    """A rule, and the model and slides whose scores it was fitted to."""

    FILE = "rule.json"
    KIND = "fitted rule"

    format_version: int = 2
    model_sha256: str
    rule: LesionRule
    #: As in a bundle's manifest. Version 1 did not record them.
    fitted_on: tuple[str, ...] = ()


def read_rule(path: str | Path, model_sha256: str, stride: int, screen_sha256: str | None = None) -> FittedRule:
    """A `rule.json` of any name, or that of a folder. It must have been fitted to scores like those of this scan."""
    path = Path(path)
    if path.is_dir():
        path = path / FittedRule.FILE
    try:
        fitted = FittedRule.model_validate_json(read_text(path))
    except ValidationError as error:
        raise InputError(f"{path} is not a rule that `sentinode eval --refit` saved ({explain(error)}).") from None
    if fitted.format_version > FittedRule.newest_version():
        raise InputError(f"{path} has format version {fitted.format_version}. Upgrade Sentinode.")
    if fitted.model_sha256 != model_sha256:
        raise InputError(
            f"{path} was fitted to another model, whose scores differ. Scan with that model, or refit for this one."
        )
    clear = fitted.rule.clear
    if clear is not None and clear.stride != stride:
        raise UsageError(
            f"{path} calibrates `clear` at a stride of {clear.stride}, and its bound holds at no other. "
            f"Pass {Setting('stride', clear.stride)}, or refit at this stride."
        )
    if clear is not None and clear.screen_sha256 != screen_sha256:
        raise UsageError(
            f"{path} calibrates `clear` for scans with another {Setting('screen')}, or with none, and its bound holds "
            "for no others. Scan as it was fitted, or refit."
        )
    return fitted
