"""A DICOM slide's findings as Microscopy Bulk Simple Annotations, which a PACS files beside the slide."""

from collections import defaultdict
from datetime import datetime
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
from sentinode.cases.sending.drawing import Drawing, Kind, Shape
from sentinode.errors import InputError

_ABNORMAL_STRUCTURE = Code("49755003", "SCT", "Morphologically abnormal structure")
_METASTASIS = Code("14799000", "SCT", "Neoplasm, Secondary")
_TISSUE = Code("85756007", "SCT", "Tissue")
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


class _Style(NamedTuple):
    """How the shapes of one kind are shown."""

    label: str
    generation_type: str
    #: CIELab.
    colour: tuple[float, float, float]


_STYLES: dict[Kind, _Style] = {
    "proposed": _Style("Proposed by the model, not reviewed", "AUTOMATIC", (71, -30, -27)),
    "accepted": _Style("Tumour, accepted by the reviewer", "SEMIAUTOMATIC", (78, 19, 75)),
    "marked": _Style("Tumour, marked by the reviewer", "MANUAL", (75, -60, 50)),
    "withdrawn": _Style("No tumour: earlier outlines are withdrawn", "MANUAL", (58, 0, -9)),
}


def annotations(drawing: Drawing, finest_level: pydicom.Dataset) -> pydicom.Dataset:
    """One edition. It is a series of its own, since a viewer draws all the instances of a series at once."""
    image = _completed(finest_level)
    identity = [image.SOPInstanceUID, drawing.identity]
    changed = datetime.fromisoformat(drawing.changed_at).astimezone() if drawing.changed_at else datetime.now()
    algorithm = highdicom.AlgorithmIdentificationSequence(
        name="Sentinode", family=_ARTIFICIAL_INTELLIGENCE, version=drawing.model_sha256 or __version__
    )
    to_glass = _pixels_to_glass(image)
    groups = []
    for number, ((kind, graphic_type), shapes) in enumerate(_grouped(drawing).items(), 1):
        style, is_tumour = _STYLES[kind], kind != "withdrawn"
        diameters_mm = np.array([shape.diameter_mm for shape in shapes], float)
        group = highdicom.ann.AnnotationGroup(
            number=number,
            uid=generate_uid(entropy_srcs=[*identity, str(number)]),
            label=f"{style.label} ({drawing.edition})",
            annotated_property_category=_ABNORMAL_STRUCTURE if is_tumour else _TISSUE,
            annotated_property_type=_METASTASIS if is_tumour else _TISSUE,
            graphic_type=graphic_type,
            graphic_data=[_points(shapely.from_wkt(shape.text), to_glass) for shape in shapes],
            algorithm_type=style.generation_type,
            algorithm_identification=None if style.generation_type == "MANUAL" else algorithm,
            measurements=[highdicom.ann.Measurements(_LONG_AXIS, diameters_mm, _MILLIMETRE)] if is_tumour else None,
        )
        group.RecommendedDisplayCIELabValue = list(highdicom.color.CIELabColor(*style.colour).value)
        groups.append(group)
    dataset = highdicom.ann.MicroscopyBulkSimpleAnnotations(
        source_images=[image],
        annotation_coordinate_type="2D" if to_glass is None else "3D",
        annotation_groups=groups,
        series_instance_uid=generate_uid(entropy_srcs=[*identity, "series"]),
        series_number=_SERIES_NUMBER + drawing.number,
        series_description=f"Sentinode, {drawing.edition}; replaces earlier ones",
        sop_instance_uid=generate_uid(entropy_srcs=identity),
        instance_number=1,
        manufacturer="Sentinode",
        manufacturer_model_name="Sentinode",
        software_versions=__version__,
        device_serial_number="none",
        content_label="SIGNED_OFF" if drawing.is_signed else "NOT_SIGNED_OFF",
        content_description=NOTICE,
        content_date=changed.date(),
        content_time=changed.time(),
    )
    if "SpecimenDescriptionSequence" not in dataset:
        # With no specimen to say where the tissue is from, this must be there, if only empty.
        dataset.Laterality = image.get("Laterality")
    return dataset


def _grouped(drawing: Drawing) -> dict[tuple[Kind, str], list[Shape]]:
    """The annotations of a group must be of one graphic type."""
    groups = defaultdict(list)
    for shape in drawing.shapes:
        groups[shape.kind, _GRAPHIC_TYPES[shapely.from_wkt(shape.text).geom_type]].append(shape)
    return groups


def _completed(header: pydicom.Dataset) -> pydicom.Dataset:
    """A copy that has all that an annotation must repeat of it."""
    image = pydicom.Dataset()
    image.update(header)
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
