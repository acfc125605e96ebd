"""A DICOM slide's findings as Microscopy Bulk Simple Annotations, which a PACS files beside the slide."""

import io
from collections import defaultdict
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import highdicom
import numpy as np
import pydicom
import shapely
from highdicom.spatial import ImageToReferenceTransformer
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from sentinode import NOTICE, __version__
from sentinode.arrays import Floats
from sentinode.cases.exports import shape_of
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_finding import ReviewedFinding
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.errors import InputError

_ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically abnormal structure")
_METASTASIS = Code("14799000", "SCT", "Neoplasm, Secondary")
_ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
_LONG_AXIS = Code("103339001", "SCT", "Long axis")
_MILLIMETRE = Code("mm", "UCUM", "mm")
_GRAPHIC_TYPES = {"Polygon": "POLYGON", "LineString": "POLYLINE", "Point": "POINT"}
#: The slide must have these for an annotation to refer to it.
_IDENTIFIERS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
#: These may be empty, and anonymisers delete them.
_MAY_BE_EMPTY = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate",
    "StudyTime", "FrameOfReferenceUID",
)  # fmt: skip
#: Late in a study's list of series, after the scanner's own.
_SERIES_NUMBER = 900


class _Group(NamedTuple):
    """What the annotations of one group must share."""

    label: str
    generation_type: str
    graphic_type: str


class _Annotation(NamedTuple):
    """One part of a finding at level 0, and the whole finding's size."""

    shape: shapely.Geometry
    diameter_mm: float | None


def annotations(case: CaseReview, slide: SlideReview, image_file: Path) -> bytes:
    """The findings that count towards the stage. `image_file` is the slide's finest level."""
    shapes = _grouped_shapes(slide)
    if not shapes:
        raise InputError("The slide has no tumour to outline, and DICOM does not allow an empty set of annotations.")

    image = _read_header(image_file)
    # The same review always has the same identifiers, so a PACS keeps one copy however often it is sent.
    entries = case.history
    identity = [image.SOPInstanceUID, case.revision, entries[-1].key if entries else ""]
    changed_at = entries[-1].at if entries else slide.summary.scanned_at
    changed = datetime.fromisoformat(changed_at).astimezone() if changed_at else datetime.now()
    algorithm = highdicom.AlgorithmIdentificationSequence(
        name="Sentinode", family=_ARTIFICIAL_INTELLIGENCE, version=slide.stored.settings.model_sha256
    )
    to_glass = _pixels_to_glass(image)
    groups = []
    for number, (group, members) in enumerate(shapes.items(), 1):
        diameters_mm = np.array([member.diameter_mm for member in members], float)
        annotation_group = highdicom.ann.AnnotationGroup(
            number=number,
            uid=generate_uid(entropy_srcs=[*identity, str(number)]),
            label=group.label,
            annotated_property_category=_ABNORMAL_STRUCTURE,
            annotated_property_type=_METASTASIS,
            graphic_type=group.graphic_type,
            graphic_data=[_points(member.shape, to_glass) for member in members],
            algorithm_type=group.generation_type,
            algorithm_identification=None if group.generation_type == "MANUAL" else algorithm,
            measurements=[highdicom.ann.Measurements(_LONG_AXIS, diameters_mm, _MILLIMETRE)],
        )
        groups.append(annotation_group)
    dataset = highdicom.ann.MicroscopyBulkSimpleAnnotations(
        source_images=[image],
        annotation_coordinate_type="2D" if to_glass is None else "3D",
        annotation_groups=groups,
        series_instance_uid=generate_uid(entropy_srcs=[image.SeriesInstanceUID, "Sentinode"]),
        series_number=_SERIES_NUMBER,
        series_description="Sentinode review",
        sop_instance_uid=generate_uid(entropy_srcs=identity),
        instance_number=len(entries) + 1,
        manufacturer="Sentinode",
        manufacturer_model_name="Sentinode",
        software_versions=__version__,
        device_serial_number="none",
        content_label="SIGNED_OFF" if case.state == "signed" else "NOT_SIGNED_OFF",
        content_description=NOTICE,
        content_date=changed.date(),
        content_time=changed.time(),
    )
    if "SpecimenDescriptionSequence" not in dataset:
        # With no specimen to say where the tissue is from, this must be there, if only empty.
        dataset.Laterality = image.get("Laterality")
    content = io.BytesIO()
    dataset.save_as(content, enforce_file_format=True)
    return content.getvalue()


def _grouped_shapes(slide: SlideReview) -> dict[_Group, list[_Annotation]]:
    shapes = defaultdict(list)
    for reviewed in slide.findings:
        if reviewed.counts_as_tumour and reviewed.has_position:
            for part in shapely.get_parts(shape_of(reviewed, slide)):
                shapes[_group_of(reviewed, part)].append(_Annotation(part, reviewed.diameter_mm))
    return shapes


def _group_of(reviewed: ReviewedFinding, shape: shapely.Geometry) -> _Group:
    graphic_type = _GRAPHIC_TYPES[shape.geom_type]
    if reviewed.state == "undecided":
        return _Group("Proposed by the model, not reviewed", "AUTOMATIC", graphic_type)
    if reviewed.finding.kind == "marked":
        return _Group("Tumour, marked by the reviewer", "MANUAL", graphic_type)
    return _Group("Tumour, accepted by the reviewer", "SEMIAUTOMATIC", graphic_type)


def _read_header(image_file: Path) -> pydicom.Dataset:
    image = pydicom.dcmread(image_file, stop_before_pixels=True)
    for keyword in _IDENTIFIERS:
        if not image.get(keyword):
            raise InputError(f"The slide has no {keyword}, so an annotation cannot refer to it.")
    for keyword in _MAY_BE_EMPTY:
        if keyword not in image:
            setattr(image, keyword, None)
    return image


def _pixels_to_glass(image: pydicom.Dataset) -> ImageToReferenceTransformer | None:
    """To millimetres on the glass, which hold for every level. None if the slide does not say where its pixels lie."""
    placing = ("FrameOfReferenceUID", "TotalPixelMatrixOriginSequence", "ImageOrientationSlide")
    if not all(image.get(keyword) for keyword in placing):
        return None
    try:
        return ImageToReferenceTransformer.for_image(image, for_total_pixel_matrix=True)
    except (ValueError, AttributeError):
        return None


def _points(shape: shapely.Geometry, to_glass: ImageToReferenceTransformer | None) -> Floats:
    """[N,3] millimetres, or [N,2] pixels. A polygon of DICOM's has no holes, is left open, and runs clockwise."""
    is_polygon = shape.geom_type == "Polygon"
    points = shapely.get_coordinates(shape.exterior)[:-1] if is_polygon else shapely.get_coordinates(shape)
    if to_glass is not None:
        points = to_glass(points)
    if is_polygon:
        is_anticlockwise = shapely.LinearRing(points).is_ccw
        if to_glass is None:
            # Rows of pixels count downwards, which mirrors the ring.
            is_anticlockwise = not is_anticlockwise
        if is_anticlockwise:
            points = points[::-1]
    return np.asarray(points, np.float64)
