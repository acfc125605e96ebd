"""What all settings and stored files share: they are frozen, checked once, and versioned."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from sentinode.errors import InputError, UsageError, local_path
from sentinode.system.atomic import write_file

_MAX_RECORD_BYTES = 64 << 20


def explain(error: ValidationError) -> str:
    """Pydantic's findings as one line."""
    problems = []
    for problem in error.errors()[:3]:
        field = ".".join(map(str, problem["loc"]))
        message = problem["msg"].replace("Value error, ", "")
        problems.append(f"{field}: {message}" if field else message)
    return "; ".join(problems)


class Frozen(BaseModel):
    """Immutable, with no unknown fields and no NaN."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Build from a user's values, where None means the default. Mistakes are usage errors."""
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            raise UsageError(f"Invalid setting. {explain(error)}.") from None


class Record(Frozen):
    """The JSON file that describes a folder."""

    FILE: ClassVar[str]
    KIND: ClassVar[str]

    #: Each kind of record has its own. The default is the newest that this release reads.
    format_version: int = 1

    @classmethod
    def newest_version(cls) -> int:
        """The format version that this release writes."""
        return int(cls.model_fields["format_version"].default)

    @classmethod
    def migrated(cls, content: dict[str, Any]) -> dict[str, Any]:
        """The content of a record of an earlier format version, as the newest has it."""
        return content

    @classmethod
    def is_in(cls, folder: Path) -> bool:
        """Whether `folder` has such a record."""
        return (folder / cls.FILE).is_file()

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The record of `folder`."""
        path = local_path(folder) / cls.FILE
        if not cls.is_in(folder):
            cause = f"it has no {cls.FILE}" if folder.exists() else "it does not exist"
            raise InputError(f"{folder} is not a {cls.KIND}: {cause}.")
        if path.stat().st_size > _MAX_RECORD_BYTES:
            raise InputError(f"{path} is over the limit of {_MAX_RECORD_BYTES >> 20} MB.")
        try:
            content = json.loads(path.read_bytes())
            version = content.get("format_version") if isinstance(content, dict) else None
            newest = cls.newest_version()
            if isinstance(version, int) and version > newest:
                raise InputError(
                    f"{path} has format version {version}, and this Sentinode reads up to {newest}. Upgrade Sentinode."
                )
            if isinstance(version, int) and version < newest:
                content = cls.migrated(content)
            return cls.model_validate(content)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else str(error)
            raise InputError(f"{path} is damaged ({cause}). Restore it from a copy.") from None

    def write(self, folder: Path) -> None:
        """Store the record in `folder`."""
        write_file(folder / self.FILE, json.dumps(self.model_dump(), indent=2) + "\n")
