"""Asking a PACS which slides it has. A process calls only a server that it was told to `connect` to."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

import xxhash

from sentinode.causes import FileError
from sentinode.errors import UnavailableError, UsageError
from sentinode.formats.slide import Content
from sentinode.slides.reading.readers.dicom.series import BAD_HEADER, Identifiers
from sentinode.system.remote import TIMEOUT_S, Remote, why_failed

if TYPE_CHECKING:
    from pydicom import Dataset

# The client would print a server's warnings, and the queries that they answer.
logging.getLogger("dicomweb_client").addHandler(logging.NullHandler())

# A `Path` makes one slash of the two.
_ADDRESS = re.compile(r"(https?):/+(.+)/studies/([\d.]+)/series/([\d.]+)")
_IDENTIFIERS = ("00080050", "00400512", "00100020")
_STUDY, _SERIES, _INSTANCE_COUNT = "0020000D", "0020000E", "00201209"
_connected: dict[str, "Pacs"] = {}


@dataclass(frozen=True)
class Series:
    """A slide on a PACS, as it was when the server was asked."""

    address: str
    instance_count: int
    identifiers: Identifiers

    @property
    def name(self) -> str:
        """Its container's id, after its accession number unless it has that in it."""
        accession, container, _ = self.identifiers
        if accession and container and accession in container:
            return container
        return "-".join(filter(None, (accession, container))) or self._uid

    @property
    def content(self) -> Content:
        """DICOM never changes an instance, so a series changes only as instances come or go."""
        digest = xxhash.xxh3_128_hexdigest(f"{self._uid} {self.instance_count}".encode())
        return Content(stamp=digest, size_bytes=0, instances=self.instance_count)

    @property
    def _uid(self) -> str:
        return self.address.rpartition("/")[2]


class Pacs:
    """A DICOMweb server. Threads may share it."""

    def __init__(self, remote: Remote) -> None:
        from dicomweb_client import DICOMwebClient

        self.url = remote.url
        self._query = _checked_query(remote.query)
        self.session = remote.session()
        self.client = DICOMwebClient(self.url, self.session, permissive_uid=True, timeout=TIMEOUT_S)
        self.client.set_http_retry_params(max_attempts=3, wait_exponential_multiplier=250)

    def slides(self) -> list[Series]:
        """Every microscopy series that fits the address's query, in the order of their names."""
        found: dict[str, Series] = {}
        try:
            # A server may cut any reply short, so only an empty page ends the list.
            while page := self._search({"Modality": "SM", **self._query}, offset=len(found)):
                for series in page:
                    if series.address in found:
                        raise FileError("pacs_failed", detail="listed a series twice, and so may have left one out")
                    found[series.address] = series
        except FileError as error:
            raise UnavailableError(f"The PACS at {self.url} {error.cause.values['detail']}.") from None
        return sorted(found.values(), key=lambda series: (series.name, series.address))

    def series(self, study: str, series: str) -> Series | None:
        """One series as it is now, if it is there."""
        found = self._search({"StudyInstanceUID": study, "SeriesInstanceUID": series})
        return next((each for each in found if each.address == self._address(study, series)), None)

    def store(self, instance: "Dataset") -> None:
        """File an instance. The same one, sent again, is kept once."""
        with pacs_failures():
            reply = self.client.store_instances([instance])
        if reply.get("FailedSOPSequence"):
            raise FileError("pacs_failed", detail="did not store the instance")

    def _search(self, filters: dict[str, str], offset: int = 0) -> list[Series]:
        fields = [*_IDENTIFIERS, _INSTANCE_COUNT]
        with pacs_failures():
            rows = self.client.search_for_series(search_filters=filters, fields=fields, offset=offset or None)
            return [self._series_in(row) for row in rows]

    def _series_in(self, row: dict[str, Any]) -> Series:
        address = self._address(first_value(row, _STUDY), first_value(row, _SERIES))
        if not _ADDRESS.fullmatch(address):
            raise ValueError("a series has no valid UIDs")
        identifiers = (str(first_value(row, tag) or "").strip() or None for tag in _IDENTIFIERS)
        return Series(address, int(first_value(row, _INSTANCE_COUNT)), Identifiers(*identifiers))

    def _address(self, study: str, series: str) -> str:
        return f"{self.url}/studies/{study}/series/{series}"


def connect(remote: Remote) -> Pacs:
    """From now on, this process may read the slides whose addresses are on this server. Nothing is sent yet."""
    _connected[remote.url] = Pacs(remote)
    return _connected[remote.url]


def is_on_pacs(source: str | Path) -> bool:
    """Whether a slide's source is an address, and not a file."""
    return _ADDRESS.fullmatch(str(source)) is not None


def locate(source: str | Path) -> tuple[Pacs, str, str]:
    """The server that a slide is on, and the UIDs of its study and its series."""
    parts = _ADDRESS.fullmatch(str(source))
    assert parts is not None
    scheme, rest, study, series = parts.groups()
    pacs = _connected.get(f"{scheme}://{rest}")
    if pacs is None:
        raise FileError("pacs_not_given")
    return pacs, study, series


def series_at(source: str | Path) -> Series | None:
    """The slide at this address as it is now, if it is there."""
    pacs, study, series = locate(source)
    return pacs.series(study, series)


def first_value(attributes: dict[str, Any], tag: str) -> Any:
    """From DICOM's JSON. None if the attribute is absent or empty."""
    return next(iter(attributes.get(tag, {}).get("Value") or ()), None)


@contextmanager
def pacs_failures() -> Iterator[None]:
    """A server's failure stops the slide. As a hole in it, each of thousands of tiles would wait its turn to fail."""
    try:
        yield
    except (OSError, *BAD_HEADER) as error:
        raise FileError("pacs_failed", detail=why_failed(error)) from None


def _checked_query(query: str) -> dict[str, str]:
    """A server passes over a key that it does not know, so a misspelled one would have it list everything."""
    from pydicom.datadict import tag_for_keyword

    filters = dict(parse_qsl(query, keep_blank_values=True))
    for key in filters:
        if not all(tag_for_keyword(part) or re.fullmatch(r"[0-9A-Fa-f]{8}", part) for part in key.split(".")):
            raise UsageError(f"The query of the PACS has {key!r}, which is no DICOM keyword, as StudyDate is.")
    return filters
