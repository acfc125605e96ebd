"""Finding the slides in what a user names."""

import os

import pytest

from sentinode.data.layouts.files import find_images
from sentinode.errors import InputError
from sentinode.slides.reading.inputs import find_slides
from sentinode.slides.reading.slide import Slide
from tests.made import Notes
from tests.made_slides import node, write_dicom, write_dicom_file

PIXELS = node(3, 3, ())


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("content")


def found_in(folder, **options):
    return [str(slide.path.relative_to(folder)) for slide in find_slides(folder, **options)]


def test_whatever_could_be_a_slide_is_found_and_named(tmp_path):
    touch(tmp_path, "a.ome.tif", "b.2.SVS", "c.png", "d.isyntax", "e.zarr/0/0.png", "deep/f.dcm")
    touch(tmp_path, "._a.svs", "a.xml", "README", "Thumbs.db", "lost+found/g.svs", "b_label.jpg")
    notes = Notes()
    slides = find_slides(str(tmp_path), notes)
    assert [slide.name for slide in slides] == ["a", "b.2", "c", "d", "e", "f"] and "b_label.jpg" in notes
    assert find_slides([tmp_path, tmp_path / "c.png"]) == slides
    assert find_slides(tmp_path / "e.zarr/0")[0].name == "0"
    (tmp_path / "empty").mkdir()
    assert find_slides(tmp_path / "empty") == []


def test_a_slides_other_files_belong_to_it(tmp_path):
    touch(tmp_path, "a.mrxs", "a/Slidedat.ini", "a/Data0000.dat", "b(1,0).jpg", "b_map.jpg")
    (tmp_path / "b.vms").write_bytes(b"[Specimen]\r\nNoLayers=1\r\nImageFile(1,0)=b(1,0).jpg\r\nMapFile=b_map.jpg\r\n")
    assert [[file.name for file in slide.files] for slide in find_slides(tmp_path)] == [
        ["a.mrxs", "Data0000.dat", "Slidedat.ini"],
        ["b.vms", "b(1,0).jpg", "b_map.jpg"],
    ]


@pytest.mark.parametrize("names", ["{}.dcm", "IM00000{}", "1.2.840.113.{}"])
def test_a_dicom_series_is_one_slide_whichever_of_its_files_are_named(tmp_path, names):
    coarse, fine, label = write_dicom(tmp_path / "node_a", PIXELS, factors=(4, 1), names=names, label=True)
    write_dicom_file(tmp_path / "node_a/DICOMDIR", PIXELS, 1, SOPClassUID="1.2.840.10008.1.3.10", Modality="")
    [slide] = find_slides(tmp_path)
    assert (slide.name, slide.path, slide.files) == ("node_a", fine, (fine, coarse, label))
    assert find_slides(label) == find_slides([coarse, fine, label]) == [slide]


def test_series_that_share_a_folder_go_by_their_files_and_a_broken_file_gets_an_entry(tmp_path):
    write_dicom(tmp_path, PIXELS, names="a{}.dcm")
    write_dicom(tmp_path, PIXELS, names="b{}")
    (tmp_path / "c").write_bytes((tmp_path / "b0").read_bytes()[:150])
    assert [(slide.name, len(slide.files)) for slide in find_slides(tmp_path)] == [("a0", 2), ("b0", 2), ("c", 1)]


def test_a_level_that_is_completed_in_an_old_folder_joins_its_series(tmp_path):
    fine, coarse = write_dicom(tmp_path, PIXELS)
    content = fine.read_bytes()
    fine.write_bytes(b"")
    os.utime(tmp_path, (0, 0))
    assert find_slides(coarse)[0].files == (coarse,)
    fine.write_bytes(content)
    assert find_slides(coarse)[0].files == (fine, coarse)


def test_links_lead_to_each_file_once_under_its_own_name(tmp_path):
    folders = [f"day{number:02}" for number in range(14)]
    touch(tmp_path, *(f"{folder}/node.tif" for folder in folders))
    for folder in folders:
        for other in folders:
            (tmp_path / folder / f"to-{other}").symlink_to(tmp_path / other)
    (tmp_path / "current").symlink_to("day03")
    (tmp_path / "itself").symlink_to("itself")
    expected = [f"{folder}/node.tif" for folder in folders]
    assert find_images(tmp_path) == [str(tmp_path / name) for name in expected]
    (tmp_path / "alias.tif").symlink_to("day00/node.tif")
    assert found_in(tmp_path) == expected


def test_what_is_missing_or_cannot_be_listed_is_refused_with_the_cause(tmp_path, monkeypatch):
    touch(tmp_path, "a.svs", "locked/b.svs")
    (tmp_path / "mount").symlink_to("/no/such/mount")
    (tmp_path / "loop.svs").symlink_to("loop.svs")

    # Permissions do not hold for root, who runs the tests in a container.
    def locked(listing):
        def list_folder(path):
            if os.fspath(path).endswith("locked"):
                raise PermissionError(13, "Permission denied")
            return listing(path)

        return list_folder

    monkeypatch.setattr(os, "scandir", locked(os.scandir))
    slides = find_slides([tmp_path, tmp_path / "gone"])
    causes = {"loop": "symbolic links", "mount": "link to nothing", "locked": "Permission denied", "gone": "not exist"}
    assert [slide.name for slide in slides] == ["a", *causes]
    for slide in slides[1:]:
        with pytest.raises(InputError, match=causes[slide.name]):
            Slide(slide.path)


def test_our_own_pictures_are_not_slides_and_slides_among_the_results_are(tmp_path):
    touch(tmp_path, "a.png", "out/a/plot.png", "out/b.tif", "old/a/slide.json", "old/a/heatmap.png", "mine/heatmap.png")
    touch(tmp_path, "old/a/overview.jpg", "old/a/replaced-1/heatmap.png")
    assert found_in(tmp_path, exclude=tmp_path / "out") == ["a.png", "mine/heatmap.png", "out/b.tif"]
    assert found_in(tmp_path, exclude=tmp_path) == ["a.png", "mine/heatmap.png", "out/b.tif", "out/a/plot.png"]
