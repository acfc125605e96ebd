"""Slides on a real DICOMweb server: Orthanc, with files from its own converter."""

import numpy as np
import pydicom
import pytest

from sentinode.errors import InputError, UnavailableError, UsageError
from sentinode.review.workstation import Workstation
from sentinode.serve.slides import Watch, scan_slides
from sentinode.slides.reading.pacs import server
from sentinode.slides.results.stored import StoredSlide
from tests.made import rows_of, wait_until
from tests.made_hospital import LOGIN, Orthanc, Relay, dicomized, needs_orthanc, serving
from tests.made_review import decide, line_of
from tests.made_slides import node, write_dicom, write_slide
from tests.serve.slides.test_watch import PATIENCE_S, statuses, watching

on_orthanc = [pytest.mark.slow, needs_orthanc]


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("orthanc")) as running:
        yield running


@pytest.fixture
def relay(orthanc):
    answer = Relay(orthanc)
    with serving(answer) as origin:
        answer.url = f"{origin}/dicom-web"
        yield answer


def scan(bundle, url, case, out, **more):
    return scan_slides(bundle, [], out, pacs=f"{url}?AccessionNumber={case}", pacs_login=LOGIN, threads=1, **more)


def positive_node(tmp_path, case, *options):
    """Its lesion is in its last rows, and so in the last of the converter's files."""
    write_slide(tmp_path / "node.tif", node(24, 8, [(19, 2, 3, 4)]), compression="jpeg")
    return dicomized(
        tmp_path / "node.tif", tmp_path / "dicom", *options, AccessionNumber=case, ContainerIdentifier="A1"
    )


class TestOnOrthanc:
    pytestmark = on_orthanc

    def test_a_converted_slide_gives_the_result_of_its_file(self, bundle, orthanc, tmp_path):
        orthanc.receive(positive_node(tmp_path, "S1"))
        [of_file] = scan_slides(bundle, tmp_path / "node.tif", tmp_path / "file", threads=1)
        [row] = scan(bundle, orthanc.url, "S1", tmp_path / "out")
        assert (row.slide, row.case, row.node, row.status, row.verdict) == ("S1-A1", "S1", "A1", "ok", "lesion")
        assert (row.probability, row.largest_mm) == pytest.approx((of_file.probability, of_file.largest_mm), rel=1e-3)
        stored = StoredSlide.open(tmp_path / "out/S1-A1")
        assert np.array_equal(stored.scan.logits, StoredSlide.open(tmp_path / "file/node").scan.logits)
        assert scan(bundle, orthanc.url, "S1", tmp_path / "out") == [row]
        assert not any(b"s3cret" in path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())

        with stored.open_slide() as slide:
            assert slide.dicom_header.AccessionNumber == "S1"
        server._connected.clear()
        with pytest.raises(InputError, match="not named"):
            stored.open_slide()

    @pytest.mark.parametrize(("codec", "jobs"), [("raw", 1), ("jpeg-2000", 2)])
    def test_every_page_of_a_list_is_scanned(self, bundle, orthanc, relay, tmp_path, codec, jobs):
        for block, lesions in [("A1", []), ("A2", []), ("A3", [(1, 1, 3, 3)])]:
            tags = {"AccessionNumber": codec, "ContainerIdentifier": block}
            orthanc.receive(write_dicom(tmp_path / block, node(5, 5, lesions), codec=codec, label=True, **tags))
        relay.page = 1
        rows = scan(bundle, relay.url, codec, tmp_path / "out", jobs=jobs)
        assert [(row.node, row.status, row.lesions) for row in rows] == [
            ("A1", "ok", 0),
            ("A2", "ok", 0),
            ("A3", "ok", 1),
        ]

    @pytest.mark.parametrize("order", [1, -1])
    def test_a_series_that_is_still_arriving_is_never_clear(self, bundle, orthanc, tmp_path, order):
        files = positive_node(tmp_path, f"S{order}3", "--compression", "none", "--max-size", "2")
        assert len(files) > 3
        for file in files[::order]:
            orthanc.receive([file])
            [row] = scan(bundle, orthanc.url, f"S{order}3", tmp_path / "out")
            assert row.verdict != "clear"
            assert rows_of(tmp_path / "out/stages.csv")[0]["stage"] != "pN0"
        assert (row.status, row.verdict) == ("ok", "lesion")
        assert statuses(tmp_path / "out") == {row.slide: "ok"}

    def test_a_label_that_comes_or_goes_leaves_it_the_same_slide(self, bundle, orthanc, tmp_path):
        tags = {"AccessionNumber": "S5", "ContainerIdentifier": "A1"}
        files = write_dicom(tmp_path / "dicom", node(5, 5, []), codec="raw", label=True, **tags)
        levels = [file for file in files if "VOLUME" in pydicom.dcmread(file).ImageType]
        orthanc.receive(levels)
        scan(bundle, orthanc.url, "S5", tmp_path / "out")
        decide(Workstation(tmp_path / "out"), "mark", "S5-A1", points=line_of(0.3))

        others = [file for file in files if file not in levels]
        orthanc.receive(others)
        scan(bundle, orthanc.url, "S5", tmp_path / "out")
        assert Workstation(tmp_path / "out").case("S5").reviewed.text == "pN1mi"

        [found] = orthanc.api.post("/tools/lookup", content=pydicom.dcmread(others[0]).SOPInstanceUID).json()
        orthanc.api.delete(found["Path"]).raise_for_status()
        with StoredSlide.open(tmp_path / "out/S5-A1").open_slide() as slide:
            assert slide.dicom_header.AccessionNumber == "S5"

    def test_a_watcher_outlasts_a_server_that_stops_half_way(self, bundle, orthanc, relay, tmp_path, monkeypatch):
        orthanc.receive(positive_node(tmp_path, "S4"))
        relay.frames_left = 12
        rows = []
        monkeypatch.setattr("tests.serve.slides.test_watch.Watch", lambda **more: Watch(retry_s=0.1, **more))
        address = f"{relay.url}?AccessionNumber=S4"
        with watching(bundle, [], tmp_path / "out", rows.extend, pacs=address, pacs_login=LOGIN, threads=1):
            wait_until(lambda: rows, PATIENCE_S)
            assert (rows[0].status, rows[0].verdict) == ("refused", "incomplete") and "broke off" in rows[0].reason
            relay.frames_left = float("inf")
            wait_until(lambda: rows[-1].status == "ok", PATIENCE_S)
        assert rows[-1].verdict == "lesion"

    def test_a_wrong_login_is_named(self, bundle, orthanc, tmp_path):
        with pytest.raises(UnavailableError, match="refused the login"):
            scan_slides(bundle, [], tmp_path, pacs=orthanc.url, pacs_login="sentinode:wrong")


def test_a_redirect_is_not_followed(bundle, tmp_path):
    heard = []
    with (
        serving(lambda request, _: heard.append(request.path) or (204, {}, b"")) as elsewhere,
        serving(lambda request, _: (307, {"Location": elsewhere + request.path}, b"")) as origin,
        pytest.raises(UnavailableError, match="redirect"),
    ):
        scan_slides(bundle, [], tmp_path, pacs=origin, pacs_login="token")
    assert not heard


def test_a_server_that_cannot_turn_the_page_is_refused(bundle, tmp_path):
    page = b'[{"0020000D": {"Value": ["1.2"]}, "0020000E": {"Value": ["1.3"]}, "00201209": {"Value": [1]}}]'
    with serving(lambda *_: (200, {}, page)) as origin, pytest.raises(UnavailableError, match="left one out"):
        scan_slides(bundle, [], tmp_path, pacs=origin)


@pytest.mark.parametrize(
    ("address", "message"),
    [("http://user:s3cret@{}", "SENTINODE_PACS_LOGIN"), ("{}", "must begin"), ("http://{}?Studydate=1", "keyword")],
)
def test_a_wrong_address_is_refused_and_not_repeated(bundle, tmp_path, address, message):
    with serving(lambda *_: (204, {}, b"")) as origin, pytest.raises(UsageError, match=message) as raised:
        scan_slides(bundle, [], tmp_path, pacs=address.format(origin.removeprefix("http://")))
    assert "s3cret" not in str(raised.value)
