"""How a message names a setting to a program, at a terminal and on a page.

The library writes a setting as a Python caller types it: `out=`, `overwrite=True` or `precision="fp32"`.
"""

import re
import shlex

#: The keywords whose flag is not the same words with hyphens.
FLAGS = {
    "backbone_args": "--backbone-arg",
    "force_spacing": "--force-mpp",
    "model_spacing_um": "--model-mpp",
    "resize_px": "--resize",
    "spacing_um": "--mpp",
}
SETTING = re.compile(r"`(?P<keyword>[a-z][a-z0-9_]*)=(?P<value>[^`]*)`")
# Results that release 0.1.0 stored name flags.
_FLAG = re.compile(r"(?<!\S)--[a-z]")
_CODE = re.compile(r"`([^`]*)`")
_BETWEEN_SENTENCES = re.compile(r"(?<=\.) (?=[A-Z])")


def flag_of(keyword: str) -> str:
    """The command-line flag for a Python keyword."""
    return FLAGS.get(keyword, "--" + keyword.replace("_", "-"))


def as_flags(message: str) -> str:
    """The message for someone at a terminal."""
    return SETTING.sub(_as_flag, message)


def without_settings(message: str) -> str:
    """The message for a page, whose reader can change no setting. The first sentence, which is the cause, stays."""
    cause, *remedies = _BETWEEN_SENTENCES.split(message)
    kept = [remedy for remedy in remedies if not SETTING.search(remedy) and not _FLAG.search(remedy)]
    return _CODE.sub(r"\1", " ".join([cause, *kept]))


def _as_flag(setting: re.Match[str]) -> str:
    flag = flag_of(setting["keyword"])
    if setting["value"] in ("", "True"):
        return flag
    items = setting["value"].removeprefix("(").removesuffix(")").split(", ")
    value = ",".join(item.strip('"') for item in items)
    return f"{flag} {shlex.quote(value)}"
