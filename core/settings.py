"""A setting that a message names, spelled as its reader would type it: a keyword in Python, a flag at a terminal."""

import shlex
from dataclasses import dataclass
from typing import ClassVar

#: The keywords whose flag is not the same words with hyphens.
_FLAGS = {
    "backbone_args": "--backbone-arg",
    "force_spacing": "--force-mpp",
    "model_spacing_um": "--model-mpp",
    "resize_px": "--resize",
    "spacing_um": "--mpp",
}


@dataclass(frozen=True)
class Setting:
    """A Python keyword, and perhaps a value for it. Put it in a message: `f"Change {Setting('out')}."`"""

    keyword: str
    value: object = None

    #: Like a locale, this holds for the whole process. Only the `sentinode` program turns it on.
    spelled_as_flags: ClassVar[bool] = False

    def __str__(self) -> str:
        return self.as_flag() if self.spelled_as_flags else self.as_keyword()

    def as_keyword(self) -> str:
        """As a Python caller types it: `precision="fp32"`."""
        return f"`{self.keyword}={'' if self.value is None else _literal(self.value)}`"

    def as_flag(self) -> str:
        """As it is typed at a terminal: `--precision fp32`."""
        flag = _FLAGS.get(self.keyword, "--" + self.keyword.replace("_", "-"))
        if self.value is None or self.value is True:
            return flag
        items = self.value if isinstance(self.value, tuple) else (self.value,)
        return f"{flag} {shlex.quote(','.join(map(str, items)))}"


def _literal(value: object) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    return f'"{value}"' if isinstance(value, str) else str(value)
