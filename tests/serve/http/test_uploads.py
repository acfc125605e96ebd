import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sentinode.images import PatchShape
from sentinode.serve.http.uploads import Upload, decode_uploads


def saved(image, kind="PNG"):
    file = io.BytesIO()
    image.save(file, kind)
    return file.getvalue()


def restained(pixels):
    """Red and green change places."""
    return np.ascontiguousarray(pixels[..., [1, 0, 2]])


def test_each_file_gets_its_own_score_or_its_own_reason(service, predictor, pixels):
    first, second = map(Image.fromarray, pixels[:2])
    files = [
        ("empty.png", b"", "is empty"),
        ("a/0001.TIF", saved(first, "TIFF"), 0),
        ("grey in three.png", saved(first.convert("L").convert("RGB")), "is grey"),
        ("small.png", saved(first.resize((64, 64))), "64 x 64 px, not 96 x 96 px"),
        ("b/0001.png", saved(second.convert("RGBA")), 1),
        ("cut.png", saved(first)[:900], "cut short"),
        ("node.svs", b"II*\0", "is a slide"),
        ("é 淋巴.bmp", saved(first, "BMP"), 0),
    ]
    reply = service.post("/predict", files=[("files", (name, content)) for name, content, _ in files]).json()
    wanted = predictor.predict(pixels[:2])
    assert reply["model_sha256"] == predictor.manifest.sha256 and reply["results"][1]["id"] == "a/0001"
    for (name, _, outcome), result in zip(files, reply["results"], strict=True):
        assert result["file"] == name
        if isinstance(outcome, str):
            assert outcome in result["refused"] and "probability" not in result
        else:
            assert result["probability"] == pytest.approx(wanted.probability[outcome], abs=1e-5)
            assert (result["prediction"], result["quality"]) == (wanted.prediction[outcome], wanted.quality[outcome])
    [alone] = service.post("/predict", content=saved(second)).json()["results"]
    assert alone["probability"] == pytest.approx(wanted.probability[1], abs=1e-5)


def test_a_client_is_told_of_no_setting():
    upload = Upload("small.png", saved(Image.new("RGB", (64, 64))))
    decode_uploads([upload], PatchShape(96, 96))
    assert upload.refused.startswith("is 64 x 64 px, not 96 x 96 px.") and upload.refused.endswith("cut it to size.")


def test_a_form_is_taken_whole_or_not_at_all(service):
    part = b'--b\r\nContent-Disposition: form-data; name="files"; filename="x.png"\r\n\r\nx\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    for content, status in ((part + b"--b--", 200), (part, 400), (b"rubbish", 400), (part * 1025 + b"--b--", 413)):
        assert service.post("/predict", content=content, headers=headers).status_code == status


def test_files_of_one_name_get_ids_of_their_own(service, pixels):
    names = ["a.png", "a.png", "a (2).png", "a.tif", "b.png"]
    files = [("files", (name, saved(Image.fromarray(pixels[0])))) for name in names]
    results = service.post("/predict", files=files).json()["results"]
    assert [result["id"] for result in results] == ["a", "a (3)", "a (2)", "a (4)", "b"]


def test_a_batch_of_another_colour_gets_a_warning(service, pixels):
    def reply_to(patches):
        files = [("files", ("patch.png", saved(Image.fromarray(patch)))) for patch in patches]
        return service.post("/predict", files=files).json()

    assert "warning" not in reply_to(pixels[:40])
    assert "from the training data's" in reply_to(restained(pixels[:40]))["warning"]


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(service, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    program = Path(sys.executable).with_name("schemathesis")
    arguments = ["run", f"{service.url}/openapi.json", "--checks", checks, "--max-examples", "20", "--seed", "0"]
    ended = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout
