"""The DICOM annotations, as a validator, a PACS and a reader of the file find them."""

import io
import json
import shutil
import subprocess

import highdicom
import httpx
import pydicom
import pytest
import shapely

from sentinode.review.workstation import Workstation
from sentinode.serve.slides import scan_slides
from tests.made_review import decide, free_port, line_of, wait_for_port
from tests.made_slides import node, outlines_of, rectangle, write_dicom
from tests.review.conftest import client_of

PATIENT = {"SpecificCharacterSet": "ISO_IR 192", "PatientName": "Tëst^病理", "PatientID": "0001"}
#: Where the slide has its lesions: `node` counts in patches of 96 px.
LESIONS = shapely.box(192, 192, 576, 480) | shapely.box(864, 288, 1056, 480) | shapely.box(1248, 288, 1440, 480)


def placing():
    """As scanners have it: rows run against y on the glass, and columns against x, from 23.4 and 55.6 mm."""
    origin, specimen = pydicom.Dataset(), pydicom.Dataset()
    origin.XOffsetInSlideCoordinateSystem, origin.YOffsetInSlideCoordinateSystem = 23.4, 55.6
    specimen.SpecimenIdentifier, specimen.SpecimenUID = "A1", pydicom.uid.generate_uid()
    return {
        "TotalPixelMatrixOriginSequence": [origin],
        "ImageOrientationSlide": [0, -1, 0, -1, 0, 0],
        "SpecimenDescriptionSequence": [specimen],
    }


def in_pixels(points):
    """The origin is the centre of the first pixel."""
    return points if points.shape[1] == 2 else ((55.6, 23.4) - points[:, [1, 0]]) / 0.000972 + 0.5


@pytest.fixture(scope="module", params=["3D", "2D"])
def exported(request, bundle, tmp_path_factory):
    """The slide's files, and the annotations of a review that has a finding of every kind."""
    root = tmp_path_factory.mktemp("dicom")
    pixels = node(8, 17, [(2, 2, 3, 4), (3, 9, 2, 2), (3, 13, 2, 2)])
    tags = PATIENT | (placing() if request.param == "3D" else {})
    files = write_dicom(root / "node", pixels, label=True, **tags)
    scan_slides(bundle, root / "node", root / "results", threads=1)
    workstation = Workstation(root / "results")
    decide(workstation, "accept", "node", "Lesion 1")
    decide(workstation, "reject", "node", "Lesion 3")
    decide(workstation, "mark", "node", points=rectangle(200, 550, 300, 650)[::-1])
    decide(workstation, "mark", "node", points=line_of(0.1, 0.972, 500, 600))
    client = client_of(workstation)
    reply = client.get("/export/annotations.dcm", params={"slide": "node"})
    assert reply.status_code == 200, reply.text
    (root / "annotations.dcm").write_bytes(reply.content)
    again = client.get("/export/annotations.dcm", params={"slide": "node"}).content
    assert pydicom.dcmread(io.BytesIO(again)).SOPInstanceUID == pydicom.dcmread(root / "annotations.dcm").SOPInstanceUID
    assert pydicom.dcmread(root / "annotations.dcm").AnnotationCoordinateType == request.param
    return files, root / "annotations.dcm"


def check_outlines(content, path):
    outlines = outlines_of(path.parent / "results/node")
    annotations, by_kind = highdicom.ann.annread(io.BytesIO(content)), {}
    for group in annotations.get_annotation_groups():
        shapes = group.get_graphic_data(annotations.AnnotationCoordinateType)
        by_kind[group.algorithm_type.value, group.graphic_type.value] = list(map(in_pixels, shapes))
    [accepted], [proposed] = by_kind["SEMIAUTOMATIC", "POLYGON"], by_kind["AUTOMATIC", "POLYGON"]
    [marked], [line] = by_kind["MANUAL", "POLYGON"], by_kind["MANUAL", "POLYLINE"]
    for points, wanted in ((accepted, outlines[0]), (proposed, outlines[1]), (marked, shapely.box(200, 550, 300, 650))):
        outline = shapely.Polygon(points)
        assert outline.hausdorff_distance(wanted) < 0.1
        assert points is marked or (outline & LESIONS).area > 0.8 * outline.area
        # Clockwise on the screen, where rows count downwards.
        assert outline.exterior.is_ccw
    assert shapely.LineString(line).bounds == pytest.approx((500, 600, 602.9, 600))


def test_the_outlines_lie_on_the_lesions_and_refer_to_the_finest_level(exported):
    files, path = exported
    check_outlines(path.read_bytes(), path)
    annotations, image = pydicom.dcmread(path), pydicom.dcmread(files[0])
    assert annotations.ReferencedImageSequence[0].ReferencedSOPInstanceUID == image.SOPInstanceUID
    assert annotations.ReferencedSeriesSequence[0].SeriesInstanceUID == image.SeriesInstanceUID
    assert (annotations.StudyInstanceUID, annotations.PatientName) == (image.StudyInstanceUID, PATIENT["PatientName"])


def test_a_slide_that_is_not_dicom_is_told_so(client):
    assert "not DICOM" in client.get("/export/annotations.dcm", params={"slide": "offset"}).json()["error"]


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="needs dciodvfy, from dicom3tools, on the PATH")
def test_dciodvfy_finds_no_error(exported):
    said = subprocess.run(
        ["dciodvfy", exported[1]], capture_output=True, text=True, errors="replace", check=False
    ).stderr
    assert "MicroscopyBulkSimpleAnnotations" in said
    errors = {line for line in said.splitlines() if "Error" in line}
    annotations = pydicom.dcmread(exported[1])
    if annotations.AnnotationCoordinateType == "2D":
        # It says this of every 2D annotation, whether or not it has the attribute.
        assert not any("CommonZCoordinateValue" in group for group in annotations.AnnotationGroupSequence)
        errors.discard(
            "Error - Only valid for AnnotationCoordinateType of 3D - attribute <CommonZCoordinateValue> = <>"
        )
    assert not errors


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Orthanc"), reason="needs Orthanc on the PATH")
def test_orthanc_files_it_in_the_slides_study(exported, tmp_path):
    files, path = exported
    port = free_port()
    settings = {
        "HttpPort": port,
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "StorageDirectory": str(tmp_path / "storage"),
        "IndexDirectory": str(tmp_path / "storage"),
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    with subprocess.Popen(["Orthanc", tmp_path / "orthanc.json"], stderr=subprocess.DEVNULL) as orthanc:
        try:
            wait_for_port(port, orthanc)
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as pacs:
                image, stored = (pacs.post("/instances", content=file.read_bytes()).json() for file in (files[0], path))
                assert stored["Status"] == "Success" and stored["ParentStudy"] == image["ParentStudy"]
                check_outlines(pacs.get(f"/instances/{stored['ID']}/file").content, path)
        finally:
            orthanc.terminate()
