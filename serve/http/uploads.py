"""Image files in a request: from a form, which stays in memory, to patches and their rows in the reply."""

import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from sentinode.arrays import Pixels
from sentinode.causes import cause_of
from sentinode.data.layouts.files import without_suffix
from sentinode.data.sources import check_patch_file
from sentinode.data_uris import image_uri
from sentinode.errors import InputError
from sentinode.images import PatchShape, decode_patch
from sentinode.serve.http.limits import check_count
from sentinode.serve.scores import Scores, score_columns
from sentinode.web.body import Body
from sentinode.web.limits import Rejected

# It would log the bytes at which a form goes wrong.
logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


@dataclass
class Upload:
    """One file, and why it has no score, if so."""

    name: str = ""
    content: bytearray = field(default_factory=bytearray)
    refused: str | None = None
    #: Its row among the decoded pixels, if it could be read.
    row: int | None = None


class _Form:
    """Starlette's reader would spool patients' pixels to disk, and take a form that is cut short for a whole one."""

    def __init__(self, shape: PatchShape) -> None:
        self.uploads: list[Upload] = []
        self.ended = False
        self._shape = shape
        self._header_name = b""
        self._header_value = b""

    def on_part_begin(self) -> None:
        self.uploads.append(Upload())
        check_count(len(self.uploads), self._shape)

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            _, options = parse_options_header(self._header_value)
            field_name = options.get(b"name", b"")
            self.uploads[-1].name = options.get(b"filename", field_name).decode(errors="replace")
        self._header_name = b""
        self._header_value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self.uploads[-1].content += data[start:end]

    def on_end(self) -> None:
        self.ended = True


async def read_uploads(body: Body, content_type: str, shape: PatchShape) -> list[Upload]:
    """Every part of a multipart form. Any other body is one file."""
    kind, options = parse_options_header(content_type)
    if kind.lower() != b"multipart/form-data":
        content = bytearray().join([piece async for piece in body])
        if content:
            return [Upload("image", content)]
        raise Rejected(400, "The body is empty. Send an image file, or a multipart form of them.")
    form = _Form(shape)
    callbacks: Any = {
        "on_part_begin": form.on_part_begin,
        "on_header_field": form.on_header_field,
        "on_header_value": form.on_header_value,
        "on_header_end": form.on_header_end,
        "on_part_data": form.on_part_data,
        "on_end": form.on_end,
    }
    try:
        parser = MultipartParser(options.get(b"boundary", b""), callbacks)
        async for piece in body:
            parser.write(piece)
    except FormParserError:
        raise Rejected(400, "The multipart form is not valid, or its boundary is not the Content-Type's.") from None
    if not (form.ended and form.uploads):
        raise Rejected(400, "The multipart form is cut short, or holds no file.")
    return form.uploads


def decode_uploads(uploads: list[Upload], shape: PatchShape) -> Pixels:
    """The pixels of the files that can be read, in order. The others are marked as refused."""
    pixels = np.empty((len(uploads), shape.height, shape.width, 3), np.uint8)
    count = 0
    for upload in uploads:
        try:
            check_patch_file(upload.name, len(upload.content))
            pixels[count] = decode_patch(bytes(upload.content), shape)
        except InputError as error:
            upload.refused = cause_of(error).for_page()
        else:
            upload.row = count
            count += 1
    return pixels[:count]


def results_for(uploads: list[Upload], scores: Scores, previews: Pixels | None) -> list[dict[str, Any]]:
    """A row for each file: the columns of `predict`, or `refused`. `scores` are of `decode_uploads`' pixels."""
    columns = score_columns(scores.manifest)
    values_by_row = dict(zip(scores.places.tolist(), scores.rows(), strict=True))
    refused_by_model = iter(scores.refused)
    results = []
    for upload, id_ in zip(uploads, unique_ids([upload.name for upload in uploads]), strict=True):
        result: dict[str, Any] = {"file": upload.name, "id": id_}
        if upload.row is None:
            result["refused"] = f"The file {upload.refused}"
        elif upload.row not in values_by_row:
            result["refused"] = f"The file {next(refused_by_model).reason}"
        else:
            result.update(zip(columns, values_by_row[upload.row], strict=True))
            # The scores' own id is only the patch's place in its request.
            result["id"] = id_
            if previews is not None:
                # Browsers cannot show TIFF.
                result["preview"] = image_uri(Image.fromarray(previews[upload.row]), compress_level=1)
        results.append(result)
    return results


def unique_ids(names: list[str]) -> list[str]:
    """Each name without its extension. An upload has no folder to tell it by, so a repeat gets a number: `a (2)`."""
    stems = [without_suffix(name) for name in names]
    taken = set(stems)
    last_numbers: dict[str, int] = {}
    ids = []
    for stem in stems:
        id_ = stem
        if stem in last_numbers:
            while id_ in taken:
                last_numbers[stem] += 1
                id_ = f"{stem} ({last_numbers[stem]})"
            taken.add(id_)
        else:
            last_numbers[stem] = 1
        ids.append(id_)
    return ids
