"""The record of an immunostain. The model knows only H&E, so the slide is kept to be shown, and is not scored."""

from datetime import datetime

from sentinode.causes import FileError
from sentinode.formats.slide import Grid, SlideResult
from sentinode.slides.reading.content import hashed_content
from sentinode.slides.reading.inputs import FoundSlide
from sentinode.slides.reading.slide import Slide


def unscored_result(found: FoundSlide, slide: Slide, before: SlideResult) -> SlideResult:
    """Its grid has no windows, and only says where the slide lies."""
    content = hashed_content(found)
    if content is None or content.sha256 is None:
        raise FileError("unreadable_to_end")
    scanned_at = datetime.now().astimezone().isoformat(timespec="seconds")
    no_windows = {"rows": 0, "columns": 0, "first_centre_level0": (0, 0), "step_level0": (1, 1)}
    return SlideResult(
        summary=before.summary.unscored().model_copy(update={"scanned_at": scanned_at}),
        file_name=before.file_name,
        position=before.position,
        content=content,
        result_id=content.sha256[:16],
        grid=Grid(**no_windows, spacing_um=slide.spacing_um, bounds_level0=slide.bounds),
    )
