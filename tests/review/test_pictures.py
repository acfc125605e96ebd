"""Tiles and layers lie where the slide's own pixels and scores do."""

import io
import shutil
import tarfile
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from sentinode.review.tiles import TiledSlide
from sentinode.review.workstation import Workstation
from sentinode.serve.slides import scan_slides
from sentinode.slides.reading.slide import Slide
from tests.made_review import decide
from tests.made_slides import node, spoil_tile, windows_of, write_slide
from tests.review.conftest import client_of


def picture(client, path, **parameters):
    reply = client.get(f"/api/{path}", params=parameters)
    assert reply.status_code == 200, reply.text
    return np.asarray(Image.open(io.BytesIO(reply.content)).convert("RGBA")).astype(int)


@pytest.mark.parametrize(
    ("file", "zoom_out", "column", "row"),
    [("patient_001_node_0.tif", 0, 2, 1), ("patient_001_node_0.tif", 1, 1, 0), ("offset.scn", 0, 0, 0)],
)
def test_a_tile_is_openslides_pixels(client, scanned, file, zoom_out, column, row):
    tile = picture(client, "tile", slide=Path(file).stem, zoom_out=zoom_out, column=column, row=row)
    with openslide.OpenSlide(scanned / "slides" / file) as slide:
        left, top = (int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        side = 512 << zoom_out
        wanted = slide.read_region((left + column * side, top + row * side), 0, (side, side)).reduce(1 << zoom_out)
    assert np.abs(tile - np.asarray(wanted)).mean() < 4 < np.abs(np.roll(tile, 1, 0) - np.asarray(wanted)).mean()


def test_there_are_no_tiles_beyond_the_slide(client):
    for zoom_out, column in ((0, 2), (1, 1), (2, 0), (1 << 20, 0)):
        tile = {"slide": "offset", "zoom_out": zoom_out, "column": column, "row": 0}
        assert client.get("/api/tile", params=tile).status_code == 404


def test_a_corrupt_tile_does_not_pass_for_glass(tmp_path):
    path = write_slide(tmp_path / "spoilt.tif", node(), compression="jpeg")
    spoil_tile(path, 0, 1, 1)
    assert set(np.unique(TiledSlide(Slide(path)).tile(0, 0, 0)[256:, 256:])) == {140, 200}


def test_no_zoom_shows_the_label_or_the_macro_image(tmp_path):
    path, green = tmp_path / "labelled.svs", np.full((256, 320, 3), (0, 255, 0), np.uint8)
    pixels = node(12, 15)
    with tifffile.TiffWriter(path) as file:
        file.write(pixels, tile=(256, 256), description="Aperio Image Library\n|MPP = 0.972", metadata=None)
        file.write(pixels[::8, ::8], description="Aperio Image Library\nthumbnail", metadata=None)
        for name, kind in (("label", 1), ("macro", 9)):
            file.write(green, description=f"Aperio Image Library\n{name} 320x256", subfiletype=kind, metadata=None)
    assert {"label", "macro"} <= set(openslide.OpenSlide(path).associated_images)
    slide = TiledSlide(Slide(path))
    for zoom_out in range(slide.max_zoom_out + 1):
        assert slide.tile(zoom_out, 0, 0)[..., 0].min() > 0


def test_the_heat_map_lies_on_its_windows(client, results):
    (left, top), (right, bottom) = client.get("/api/geometry", params={"slide": "offset"}).json()["layers"]
    opacity = picture(client, "heat", slide="offset")[..., 3]
    x, y, probability = windows_of(results / "offset").T
    columns = (x - left) / (right - left) * opacity.shape[1] - 0.5
    rows = (y - top) / (bottom - top) * opacity.shape[0] - 0.5
    np.testing.assert_allclose([columns, rows], np.round([columns, rows]), atol=0.02)
    at_windows = opacity[rows.round().astype(int), columns.round().astype(int)]
    assert at_windows[probability > 0.9].min() > 150 and at_windows[probability < 0.1].max() == 0


def test_a_moved_slide_keeps_its_results_and_can_be_pointed_to(bundle, tmp_path):
    slide, results = write_slide(tmp_path / "node.tif", node()), tmp_path / "results"
    scan_slides(bundle, slide, results, threads=1)
    workstation = Workstation(results)
    client, tile = client_of(workstation), {"slide": "node", "zoom_out": 0, "column": 0, "row": 0}
    before = picture(client, "tile", **tile)
    moved = shutil.move(slide, tmp_path / "archived.tif")
    # Another patient's slide in its place must not be shown under this one's findings.
    write_slide(slide, node(lesions=[]))
    assert "moved or changed" in client.get("/api/geometry", params={"slide": "node"}).json()["problem"]
    assert client.get("/api/tile", params=tile).status_code == 422
    finding = decide(workstation, "accept", "node", "Lesion 1").finding
    # A blur cut from the overview would pass for a finding that has been seen. It will do only for the report.
    field = {"slide": "node", "x": finding.x_level0, "y": finding.y_level0, "side_um": 400}
    assert client.get("/api/close-up", params=field).status_code == 422
    assert client.get("/export/report.html", params={"slide": "node"}).text.count("<img") == 2

    scan_slides(bundle, moved, results, threads=1)
    workstation.refresh()
    np.testing.assert_array_equal(picture(client, "tile", **tile), before)
    assert not workstation.case(None, "node").earlier_entries


def test_results_of_release_0_1_0_open_and_are_left_as_they_are(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "slides-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    record = tmp_path / "results/tumour/slide.json"
    source = Workstation(tmp_path / "results").slide("tumour").summary.source
    record.write_text(record.read_text().replace(source, str(tmp_path / "slides/tumour.tif")))
    before = {path: path.read_bytes() for path in tmp_path.glob("results/*/*.*")}

    workstation = Workstation(tmp_path / "results")
    client = client_of(workstation)
    names = [row["slide"] for row in client.get("/api/worklist").json()["rows"]]
    assert names[0] == "tumour" and set(names) == {"tumour", "normal", "blank", "broken"}
    for name in names:
        assert client.get("/export/report.html", params={"slide": name}).status_code == 200
    for name in ("normal", "blank"):
        assert "problem" in client.get("/api/geometry", params={"slide": name}).json()
        picture(client, "heat", slide=name)
    decide(workstation, "note", "normal", text="Look again.")
    assert workstation.slide("normal").findings and workstation.slide("normal").summary.verdict == "suspicious"
    assert picture(client, "overview", slide="tumour").std() > 10
    assert picture(client, "tile", slide="tumour", zoom_out=0, column=0, row=0).std() > 10
    decide(workstation, "accept", "tumour", "Lesion 1")
    assert "did not check focus" in " ".join(decide(workstation, "sign_off", "tumour").sign_off.open_points)
    assert all(path.read_bytes() == content for path, content in before.items())
