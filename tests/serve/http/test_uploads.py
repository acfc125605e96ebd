import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.made import rows_of, sentinode
from tests.made_service import serving


def saved(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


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


def test_a_form_is_taken_whole_or_not_at_all(service):
    part = b'--b\r\nContent-Disposition: form-data; name="files"; filename="x.png"\r\n\r\nx\r\n'
    headers = {"Content-Type": "multipart/form-data; boundary=b"}
    for content, status in ((part + b"--b--", 200), (part, 400), (b"rubbish", 400), (part * 1025 + b"--b--", 413)):
        assert service.post("/predict", content=content, headers=headers).status_code == status


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    return rows_of(Path(download.value.path()))


@pytest.mark.slow
def test_the_page_asks_for_the_token_and_keeps_names_as_text(page, bundle, predictor, pixels, tmp_path):
    names = ["<img src=x onerror=alert(1)>.png", '=1+1,"x".png', "plain.png"]
    contents = [*(saved(Image.fromarray(patch)) for patch in pixels[:3]), b"", b""]
    files = zip([*names, "empty.png", ".DS_Store"], contents, strict=True)
    wanted = predictor.predict(pixels[:3])
    rising = np.argsort(wanted.probability).tolist()
    with serving(bundle, tmp_path, "--precision", "fp32", SENTINODE_TOKEN="right") as service:
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(service.url)
        for token, problem in (("wrong", "That token is wrong."), ("right", "")):
            page.fill("#token", token)
            page.press("#token", "Enter")
            expect(page.locator("#problem")).to_have_text(problem)
        page.set_input_files("#files", [{"name": name, "mimeType": "", "buffer": content} for name, content in files])
        expect(page.locator("#summary")).to_have_text(f"3 scored, {wanted.decided.sum()} positive, 1 not scored")
        assert page.locator("#cards .quiet").all_text_contents() == ["empty.png", *(names[at] for at in rising[::-1])]
        assert page.locator("#cards img").evaluate_all("all => all.map(image => image.naturalWidth)") == [96] * 3
        page.select_option("#sort", "lowest")
        rows = downloaded(page)
    assert rows[0]["file"] == "empty.png" and "is empty" in rows[0]["refused"]
    formula = rows[1 + rising.index(1)]
    assert formula["id"] + ".png" == formula["file"] == f"'{names[1]}"
    page.set_input_files("#files", {"name": "late.png", "mimeType": "", "buffer": contents[0]})
    expect(page.locator("#cards .refused").last).to_contain_text("The service cannot be reached.")
    assert all(url.startswith((service.url, "data:", "blob:")) for url in asked)


@pytest.mark.slow
def test_every_interface_gives_the_same_scores_for_real_patches(page, real_data, tmp_path):
    files = sorted((real_data / "kaggle/test").iterdir())[:70]
    sentinode("predict", "pcam-small", *files, "--device", "cpu", "--out", tmp_path / "scores.csv")
    wanted = [float(row["probability"]) for row in rows_of(tmp_path / "scores.csv")]
    with serving("pcam-small", tmp_path) as service, triton.InferenceServerClient(service.url[7:]) as client:
        by_curl = subprocess.check_output(
            ["curl", "-sS", *(f"-Ffiles=@{file}" for file in files), f"{service.url}/predict"]
        )
        pixels = np.stack([Image.open(file) for file in files])
        one_by_one = [
            client.infer("sentinode", [triton.InferInput("image", one.shape, "UINT8").set_data_from_numpy(one)])
            for one in pixels[:, None]
        ]
        page.goto(service.url)
        expect(page.locator("#drop")).to_be_visible()
        page.set_input_files("#files", files)
        expect(page.locator("#cards li")).to_have_count(len(files))
        on_page = {row["id"]: float(row["probability"]) for row in downloaded(page)}
    for found in (
        [result["probability"] for result in json.loads(by_curl)["results"]],
        [reply.as_numpy("probability")[0] for reply in one_by_one],
        [on_page[file.stem] for file in files],
    ):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.slow
def test_schemathesis_finds_no_server_error(service, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    program = Path(sys.executable).with_name("schemathesis")
    arguments = ["run", f"{service.url}/openapi.json", "--checks", checks, "--max-examples", "20", "--seed", "0"]
    ended = subprocess.run([program, *arguments], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ended.returncode == 0, ended.stdout
