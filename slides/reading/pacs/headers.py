"""The headers of a series' instances, from a server's JSON."""

import json
import re
from typing import Any

from pydicom import Dataset

from sentinode.slides.reading.pacs.server import Pacs, first_value
from sentinode.system.remote import TIMEOUT_S

_PER_FRAME, _OPTICAL_PATHS, _ICC_PROFILE = "52009230", "00480105", "00282000"
_PLANE_POSITION, _COLUMN, _ROW, _DEPTH = "0048021A", "0048021E", "0048021F", "0040074A"
_PIXEL_MEASURES = "00289110"


class _Item(dict[str, Any]):
    """Reads as a `Dataset` does. A level can have 200,000 frames, whose `Dataset`s would take a minute to make."""

    def __getattr__(self, keyword: str) -> Any:
        try:
            return self[keyword]
        except KeyError:
            raise AttributeError(keyword) from None


def series_headers(pacs: Pacs, study: str, series: str) -> list[tuple[Dataset, str | None]]:
    """Each instance's header, and the address of its colour profile if the server left that out."""
    reply = pacs.session.get(
        f"{pacs.url}/studies/{study}/series/{series}/metadata",
        headers={"Accept": "application/dicom+json"},
        timeout=TIMEOUT_S,
    )
    reply.raise_for_status()
    instances = json.loads(reply.content, object_hook=_only_the_position)
    return [(_header(attributes), _profile_address(pacs, attributes)) for attributes in instances]


def _only_the_position(attributes: dict[str, Any]) -> dict[str, Any]:
    """Cut what is said of a frame down to its place, as soon as it is parsed. That is most of the JSON."""
    if _PLANE_POSITION not in attributes or _PIXEL_MEASURES in attributes:
        return attributes
    position = first_value(attributes, _PLANE_POSITION) or {}
    item = _Item(
        ColumnPositionInTotalImagePixelMatrix=first_value(position, _COLUMN),
        RowPositionInTotalImagePixelMatrix=first_value(position, _ROW),
        ZOffsetInSlideCoordinateSystem=first_value(position, _DEPTH),
    )
    return _Item(PlanePositionSlideSequence=[item])


def _header(attributes: dict[str, Any]) -> Dataset:
    frames = attributes.pop(_PER_FRAME, {}).get("Value") or []
    header = _dataset(attributes)
    # JSON is Unicode, whatever the stored instance was in.
    header.SpecificCharacterSet = "ISO_IR 192"
    vars(header)["PerFrameFunctionalGroupsSequence"] = [
        frame if isinstance(frame, _Item) else _dataset(frame) for frame in frames
    ]
    return header


def _dataset(attributes: dict[str, Any]) -> Dataset:
    """What the server only links to is left empty."""
    return Dataset.from_json(attributes, bulk_data_uri_handler=lambda _uri: None)


def _profile_address(pacs: Pacs, attributes: dict[str, Any]) -> str | None:
    optical_path = first_value(attributes, _OPTICAL_PATHS) or {}
    link = optical_path.get(_ICC_PROFILE, {}).get("BulkDataURI")
    if link is None:
        return None
    # Behind a proxy, a server names itself wrongly. And the credentials must go to no other host.
    _, studies, rest = link.partition("/studies/")
    if studies:
        return f"{pacs.url}/studies/{rest}"
    origin = "/".join(pacs.url.split("/")[:3])
    return origin + "/" + re.sub(r"^(https?://[^/]*)?/", "", link)
