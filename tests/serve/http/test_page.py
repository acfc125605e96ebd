"""The service's page, in a real browser."""

import itertools
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.made import rows_of, sentinode
from tests.made_service import serving, steering
from tests.serve.http.test_uploads import restained, saved

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture
def page():
    chromium = shutil.which("chromium")
    if not chromium:
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


def downloaded(page):
    with page.expect_download() as download:
        page.click("#download")
    return rows_of(Path(download.value.path()))


def test_the_page_asks_for_the_token_and_keeps_names_as_text(page, bundle, predictor, pixels, tmp_path):
    names = ["<img src=x onerror=alert(1)>.png", '=1+1,"x".png', "plain.png"]
    contents = [*(saved(Image.fromarray(patch)) for patch in pixels[:3]), b"", b"Some words."]
    files = zip([*names, "empty.png", "notes.txt"], contents, strict=True)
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
        expect(page.locator("#summary")).to_have_text(f"3 scored, {wanted.decided.sum()} positive, 2 not scored")
        assert page.locator("#cards .quiet").all_text_contents() == [
            "empty.png",
            "notes.txt",
            *(names[at] for at in rising[::-1]),
        ]
        assert page.locator("#cards img").evaluate_all("all => all.map(image => image.naturalWidth)") == [96] * 3
        expect(page.locator("#model")).to_contain_text("the probability of tumour")
        shown = [("normal", "tumour")[wanted.decided[at]] for at in rising[::-1]]
        assert page.locator("#cards .score span").all_text_contents() == shown
        page.select_option("#sort", "lowest")
        rows = downloaded(page)
    assert rows[0]["file"] == "empty.png" and "is empty" in rows[0]["refused"]
    assert rows[1]["file"] == "notes.txt" and rows[1]["refused"] and len(rows) == 5
    assert {row["prediction"] for row in rows[2:]} == set(wanted.prediction)
    formula = rows[2 + rising.index(1)]
    assert formula["id"] + ".png" == formula["file"] == f"'{names[1]}"
    page.set_input_files("#files", {"name": "late.png", "mimeType": "", "buffer": contents[0]})
    expect(page.locator("#cards .refused").last).to_contain_text("The service cannot be reached.")
    assert all(url.startswith((service.url, "data:", "blob:")) for url in asked)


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
    for probabilities in (
        [result["probability"] for result in json.loads(by_curl)["results"]],
        [reply.as_numpy("probability")[0] for reply in one_by_one],
        [on_page[file.stem] for file in files],
    ):
        np.testing.assert_allclose(probabilities, wanted, atol=1e-5)


def written(folder, patches):
    folder.mkdir()
    paths = [folder / f"{number}.bmp" for number in range(len(patches))]
    for path, patch in zip(paths, patches, strict=True):
        Image.fromarray(patch).save(path)
    return paths


def choose(page, paths):
    expect(page.locator("#drop")).to_be_visible()
    page.set_input_files("#files", paths)


def hold_requests_after(page, passed):
    """Later requests for scores never leave the browser, and get no reply."""
    numbers = itertools.count()
    page.route("**/predict?*", lambda route: route.continue_() if next(numbers) < passed else None)


def test_a_batch_outlives_a_hung_request_and_a_restart(page, bundle, predictor, pixels, tmp_path):
    paths, wanted = written(tmp_path / "patches", pixels), predictor.predict(pixels)
    summary = page.locator("#summary")
    with serving(bundle, tmp_path, "--precision", "fp32") as service:
        page.goto(service.url)
        hold_requests_after(page, 1)
        choose(page, paths)
        expect(summary).to_have_text(f"64 scored, {wanted.decided[:64].sum()} positive, 86 to go")
        rows = downloaded(page)
        assert len(rows) == 150 and sum(bool(row["probability"]) for row in rows) == 64
        page.click("#stop")
        expect(summary).to_contain_text("86 not scored")
        page.unroute_all()
    page.click("#retry")
    expect(page.locator("#problem")).to_have_text("The service cannot be reached.")

    (tmp_path / "hold").touch()
    paths[100].rename(tmp_path / "moved")
    options = ["--precision", "fp32", "--port", service.port]
    with serving(bundle, tmp_path, *options, prelude=steering(tmp_path), ready=False):
        page.click("#retry")
        expect(page.locator("#problem")).to_contain_text("The engine is being built")
        (tmp_path / "hold").unlink()
        expect(summary).to_have_text(re.compile(r"^149 scored, \d+ positive, 1 not scored$"))
        expect(page.locator("#cards .refused")).to_contain_text("The browser cannot read this file")
        (tmp_path / "moved").rename(paths[100])
        choose(page, paths)
        expect(summary).to_have_text(f"150 scored, {wanted.decided.sum()} positive")
    probabilities = {row["id"]: float(row["probability"]) for row in downloaded(page)}
    np.testing.assert_allclose([probabilities[path.stem] for path in paths], wanted.probability, atol=1e-5)


def test_namesakes_colour_another_model_and_leaving(page, bundle, predictor, pixels, tmp_path):
    first, second = written(tmp_path / "first", pixels[:1]), written(tmp_path / "second", pixels[1:2])
    summary = page.locator("#summary")
    with serving(bundle, tmp_path, "--precision", "fp32") as service:
        page.goto(service.url)
        for paths, total in ((first, 1), (second, 2), (first, 2)):
            with page.expect_response("**/predict?*"):
                choose(page, paths)
            expect(summary).to_have_text(re.compile(rf"^{total} scored, \d positive$"))
        probabilities = {row["id"]: float(row["probability"]) for row in downloaded(page)}
        assert [probabilities["0"], probabilities["0 (2)"]] == pytest.approx(
            predictor.predict(pixels[:2]).probability, abs=1e-5
        )
        expect(page.locator("#colour")).to_be_hidden()

    other = shutil.copytree(bundle, tmp_path / "other")
    manifest = predictor.manifest.model_copy(update={"threshold": 0.123}).sealed()
    (other / manifest.FILE).write_text(manifest.model_dump_json())
    with serving(other, tmp_path, "--precision", "fp32", "--port", service.port):
        choose(page, written(tmp_path / "restained", restained(pixels[:40])))
        expect(page.locator("#model")).to_contain_text("called tumour from 12.3%")
        expect(summary).to_contain_text("2 by an earlier model")
        expect(page.locator("#cards .earlier").first).to_contain_text(predictor.manifest.sha256[:12])
        expect(page.locator("#colour")).to_contain_text("Among 40 patches here: The tissue's colour is")
        assert "`" not in page.inner_text("body")
        page.click("#retry")
        expect(summary).to_have_text(re.compile(r"^42 scored, \d+ positive$"))

    with page.expect_event("dialog") as asked:
        page.evaluate("setTimeout(() => location.reload())")
    assert asked.value.type == "beforeunload"
    asked.value.dismiss()
    # Playwright declines a question that nobody listens for.
    page.click("#clear")
    assert {row["model_sha256"] for row in downloaded(page)} == {manifest.sha256}
    page.click("#clear")
    expect(page.locator("#cards li")).to_have_count(0)


def test_behind_a_proxy_that_takes_small_bodies_only_a_file_that_is_too_large_fails(page, service, pixels, tmp_path):
    paths = written(tmp_path / "patches", pixels[:20])
    paths[7].write_bytes(bytes(200_000))
    sizes = []

    def proxy(route):
        sizes.append(len(route.request.post_data_buffer))
        if sizes[-1] > 100_000:
            route.fulfill(status=413, content_type="text/html", body="Request Entity Too Large")
        else:
            route.continue_()

    page.goto(service.url)
    page.route("**/predict?*", proxy)
    choose(page, paths)
    expect(page.locator("#summary")).to_have_text(re.compile(r"^19 scored, \d+ positive, 1 not scored$"))
    expect(page.locator("#cards .refused")).to_contain_text("larger than the service, or its proxy, takes.7.bmp")


def test_a_dropped_folder_accounts_for_every_file(page, service, pixels, tmp_path):
    written(tmp_path / "case", pixels[:2])
    for name in (".DS_Store", "notes.txt"):
        (tmp_path / "case" / name).write_text("Some words.")
    page.goto(service.url)
    expect(page.locator("#drop")).to_be_visible()
    browser = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(tmp_path / "case")], "dragOperationsMask": 1}
    for kind in ("dragEnter", "dragOver", "drop"):
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": 300, "y": 200, "data": dragged})
    expect(page.locator("#summary")).to_have_text(
        re.compile(r"^2 scored, \d positive, 1 not scored, 1 system file passed")
    )
    assert sorted(row["id"] for row in downloaded(page)) == ["case/0", "case/1", "case/notes"]
