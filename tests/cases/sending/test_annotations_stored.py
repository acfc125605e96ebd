"""Signed annotations go back to the PACS that has the slide, and the viewer reads from there too."""

import io

import pydicom
import pytest

from sentinode.cases.places import Place
from sentinode.cases.sending import queueing
from sentinode.cases.sending.courier import Courier, to_pacs, waiting_parcels
from sentinode.cases.sending.drawing import Drawing
from sentinode.review.workstation import Workstation
from sentinode.serve.slides import scan_slides
from tests.made_hospital import LOGIN, Orthanc, dicomized, needs_orthanc
from tests.made_laboratory import glass
from tests.made_review import decide
from tests.made_slides import node, write_slide
from tests.review.conftest import client_of


@pytest.mark.slow
@needs_orthanc
def test_each_sign_off_is_a_series_of_its_own_and_the_last_can_withdraw_all(bundle, tmp_path):
    write_slide(tmp_path / "node.tif", node(6, 6, [(1, 1, 3, 3)]), compression="jpeg")
    tags = {"AccessionNumber": "S1", "ContainerIdentifier": "A1", "PatientName": "Tëst^One", "PatientID": "1"}
    with Orthanc(tmp_path) as orthanc:
        orthanc.receive(dicomized(tmp_path / "node.tif", tmp_path / "dicom", **tags))
        scan_slides(bundle, [], tmp_path / "out", pacs=orthanc.url, pacs_login=LOGIN, threads=1)
        workstation = Workstation(tmp_path / "out")
        workstation.receivers = {"PACS"}
        tile = client_of(workstation).get("/api/tile?slide=S1-A1&zoom_out=0&column=0&row=0")
        assert tile.content.startswith(b"\xff\xd8")

        decide(workstation, "accept", "S1-A1", "Lesion 1")
        signed = decide(workstation, "sign_off", "S1-A1")
        decide(workstation, "undo", "S1-A1", undoes=signed.number)
        decide(workstation, "reject", "S1-A1", "Lesion 1")
        amended = decide(workstation, "sign_off", "S1-A1")
        # Each is sent twice, as after a kill.
        Courier(workstation, "PACS", lambda body: (to_pacs(body), to_pacs(body))).deliver()
        assert waiting_parcels(workstation) == []

        found = orthanc.api.post("/tools/find", json={"Level": "Instance", "Query": {"Modality": "ANN"}}).json()
        stored = [pydicom.dcmread(io.BytesIO(orthanc.api.get(f"/instances/{each}/file").content)) for each in found]
        assert len(orthanc.api.get("/studies").json()) == 1
    first, second = sorted(stored, key=lambda each: each.SeriesNumber)
    assert first.SeriesInstanceUID != second.SeriesInstanceUID and first.PatientName == "Tëst^One"
    [accepted], [withdrawn] = first.AnnotationGroupSequence, second.AnnotationGroupSequence
    assert accepted.AnnotationGroupLabel == f"Tumour, accepted by the reviewer (sign-off {signed.number})"
    assert withdrawn.AnnotationGroupLabel == f"No tumour: earlier outlines are withdrawn (sign-off {amended.number})"
    assert accepted.RecommendedDisplayCIELabValue != withdrawn.RecommendedDisplayCIELabValue


def test_a_slide_that_moves_to_another_case_gets_a_later_edition_that_withdraws_its_outlines(lab, monkeypatch):
    monkeypatch.setattr(queueing, "is_on_pacs", lambda _: True)
    lab.put("a.tif", glass(0))
    lab.list("a,P1,A1")
    lab.scan()
    lab.workstation.receivers = {"PACS"}
    lab.do("mark", "a", points=[(20, 40), (90, 40), (90, 60)])
    lab.do("undo", case="P1", undoes=lab.sign("P1").number)
    lab.sign("P1")
    lab.do("assign", "a", place=Place(case="P2", node="A1"))
    lab.do("read", "a")
    lab.sign("P2")
    sent = []
    Courier(lab.workstation, "PACS", lambda body: sent.append(Drawing.model_validate_json(body))).deliver()
    assert [each.shapes[0].kind for each in sent] == ["marked", "marked", "withdrawn"]
    assert sent[0].number < sent[1].number < sent[2].number and len({each.edition for each in sent}) == 3
