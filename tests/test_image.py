"""The built image, as its own user, with a read-only root and only loopback. `make test-image` runs these."""

import json
import os
import re
import shlex
import shutil
import subprocess

import httpx
import numpy as np
import pytest
import yaml

from tests.made import drawn, rows_of, sentinode, wait_until
from tests.made_hospital import LOGIN, Lis, Orthanc, dicomized, needs_orthanc, serving
from tests.made_provider import SECRET, Glewlwyd, needs_glewlwyd
from tests.made_review import free_port, wait_for_port
from tests.made_slides import mosaic, write_dicom, write_slide
from tests.serve.slides.test_watch import PATIENCE_S, statuses

pytestmark = [pytest.mark.slow, pytest.mark.skipif("SENTINODE_IMAGE" not in os.environ, reason="see `make test-image`")]

SERVE_AND_ASK = """
{image} >{work}/audit.log & service=$!
for _ in $(seq 240); do {health} && break; sleep 0.5; done
ip -brief link >{work}/links
stat -c %u /proc/$service >{work}/uid
curl -s -o /dev/null -w '%{{http_code}}' localhost:8000/v2 >{work}/without-token
curl -sS -H 'Authorization: Bearer for-this-test' {files} localhost:8000/predict >{work}/reply.json
kill $service
wait $service
! {health}
"""

SCAN_AND_REVIEW = """
{scan} & scan=$!
{review} & review=$!
trap 'kill $scan $review 2>/dev/null || true' EXIT
ask() {{ curl -fsS -H 'Authorization: Bearer for-this-test' "localhost:8000$1" "${{@:2}}"; }}
for _ in $(seq 240); do {health} && break; sleep 0.5; done
mv {work}/node {work}/inbox/
for _ in $(seq 400); do ask '/api/geometry?slide=node' >/dev/null 2>&1 && break; sleep 0.5; done
result=$(ask '/api/case?slide=node' | grep -o '"result_id":"[^"]*"')
ask /api/decisions --json "{{$result, "'{decision}}}' >/dev/null
for path in {paths}; do ask "$path" >"{work}/replies/$(basename "${{path%%\\?*}}")"; done
kill $scan $review
wait $scan
wait $review
"""


def buildah(*arguments):
    return subprocess.check_output(["env", "STORAGE_DRIVER=vfs", "buildah", *arguments], text=True).strip()


@pytest.fixture(scope="module")
def image():
    container = buildah("from", "--pull-never", os.environ["SENTINODE_IMAGE"])
    yield buildah("mount", container), json.loads(buildah("inspect", container))["Docker"]["config"]
    buildah("rm", container)


def inside(image, *words):
    root, config = image
    user = f"--userspec={config['User']}:{config['User']}"
    return shlex.join(
        ["chroot", user, root, "env", "-i", *config["Env"], "SENTINODE_TOKEN=for-this-test", *map(str, words)]
    )


def isolated(image, cache, data, script, results=None):
    """Run a shell script in namespaces of its own, with `cache` at the image's /cache and `data` at its /mnt.

    `results` is writable at /srv.
    """
    script = "ip link set lo up" + mounts_for(image, cache, data, results) + script
    subprocess.run(["unshare", "--net", "--mount", "bash", "-ec", script], check=True, timeout=300)


def mounts_for(image, cache, data, results):
    root = image[0]
    cache.mkdir(exist_ok=True)
    cache.chmod(0o1777)
    mounts = f"""
        mount --bind -o ro {root} {root}
        mount --bind {cache} {root}/cache
        mount --bind -o ro {data} {root}/mnt
        mount -t proc proc {root}/proc
        mount --rbind /dev {root}/dev
        mount --rbind /sys {root}/sys
    """
    if results is not None:
        results.mkdir()
        results.chmod(0o777)
        mounts += f"mount --bind {results} {root}/srv\n"
    return mounts


def test_it_serves_and_predicts_the_commands_scores(image, real_data, tmp_path):
    config, patches = image[1], real_data / "kaggle/test"
    sentinode("predict", "pcam-small", patches, "--device", "cpu", "--out", tmp_path / "scores.csv")
    wanted = [float(row["probability"]) for row in rows_of(tmp_path / "scores.csv")]
    script = SERVE_AND_ASK.format(
        image=inside(image, *config["Entrypoint"], *config["Cmd"]),
        health=inside(image, *config["Healthcheck"]["Test"][1:]),
        files=shlex.join(f"-Ffiles=@{file}" for file in sorted(patches.iterdir())),
        work=tmp_path,
    )
    isolated(image, tmp_path / "cache", patches, script)
    isolated(
        image,
        tmp_path / "cache",
        patches,
        inside(image, "sentinode", "predict", "pcam-small", "/mnt", "--out", "/cache/s.csv"),
    )
    served = [result["probability"] for result in json.loads((tmp_path / "reply.json").read_text())["results"]]
    np.testing.assert_allclose(served, wanted, atol=1e-5)
    np.testing.assert_allclose(
        [float(row["probability"]) for row in rows_of(tmp_path / "cache/s.csv")], wanted, atol=1e-5
    )
    assert [line.split()[0] for line in (tmp_path / "links").read_text().splitlines() if "UP" in line] == ["lo"]
    assert [(tmp_path / name).read_text().strip() for name in ("uid", "without-token")] == ["10001", "401"]


def test_it_scans_a_slide_and_has_no_torch(image, tmp_path):
    (slides := tmp_path / "slides").mkdir()
    patches, labels = drawn(8)
    write_slide(slides / "node.tif", mosaic(np.ones((4, 4), int), patches[labels == 0], patches[labels == 1]))
    no_torch = "import importlib.util as u; assert not u.find_spec('torch')"
    commands = ["sentinode", "slide", "pcam-small", "/mnt", "--out", "/cache/out"], ["python", "-c", no_torch]
    isolated(image, tmp_path / "cache", slides, "\n".join(inside(image, *words) for words in commands))
    assert [row["status"] for row in rows_of(tmp_path / "cache/out/slides.csv")] == ["ok"]
    assert (tmp_path / "cache/out/node/report.html").exists()


def test_composes_pair_scans_what_arrives_and_takes_decisions(image, pytestconfig, tmp_path):
    services = yaml.safe_load((pytestconfig.rootpath / "compose.yaml").read_text())["services"]
    commands = {}
    for name in ("scan", "review"):
        assert {"target": "/inbox", "read_only": True}.items() <= services[name]["volumes"][0].items()
        words = re.sub(r"\$\{.*\}", "", services[name]["command"]).replace("/inbox", "/mnt").replace("/results", "/srv")
        commands[name] = inside(image, *image[1]["Entrypoint"], *words.split())
    patches, labels = drawn(8)
    pixels = mosaic(np.ones((4, 4), int), patches[labels == 0], patches[labels == 1])
    write_dicom(tmp_path / "node", pixels)
    for folder in ("inbox", "replies"):
        (tmp_path / folder).mkdir()
    mark = {"kind": "mark", "slide": "node", "reviewer": "A", "key": "k" * 16, "points": [[9, 9], [309, 9], [99, 99]]}
    paths = ["/static/main.js", "/static/leaflet/leaflet.js", "/api/tile?slide=node&zoom_out=0&column=0&row=0"]
    paths += [f"/export/{name}?slide=node" for name in ("report.html", "findings.csv", "annotations.dcm")]
    script = SCAN_AND_REVIEW.format(
        health=inside(image, *image[1]["Healthcheck"]["Test"][1:]),
        decision=json.dumps(mark).strip("{}"),
        paths=shlex.join(paths),
        work=tmp_path,
        **commands,
    )
    isolated(image, tmp_path / "cache", tmp_path / "inbox", script, tmp_path / "results")
    marks = [row for row in rows_of(tmp_path / "replies/findings.csv") if row["kind"] == "marked"]
    assert [(row["reviewer"], row["diameter_mm"]) for row in marks] == [("A", "0.292")]
    assert (tmp_path / "replies/tile").read_bytes().startswith(b"\xff\xd8")
    assert (tmp_path / "replies/annotations.dcm").read_bytes()[128:132] == b"DICM"
    assert (tmp_path / "results/review.sqlite").stat().st_uid == 10001


@needs_orthanc
@needs_glewlwyd
def test_a_hospitals_walk_through(image, tmp_path):
    """From the PACS to the LIS, with a sign-in, a restore and an erasure. The image shares this machine's loopback."""
    patches, labels = drawn(8)
    pixels = mosaic(np.ones((4, 4), int), patches[labels == 0], patches[labels == 1])
    write_slide(tmp_path / "node.tif", pixels, compression="jpeg")
    results, port, lis, case = tmp_path / "results", free_port(), Lis(), "S27-0142"
    mounts = mounts_for(image, tmp_path / "cache", tmp_path, results)

    def in_image(*words, **variables):
        settings = [f"SENTINODE_{name}={value}" for name, value in (variables | {"PACS_LOGIN": LOGIN}).items()]
        return ["unshare", "--mount", "bash", "-ec", f"{mounts}exec {inside(image, *settings, *words)}"]

    def run(*words, **variables):
        return subprocess.run(in_image(*words, **variables), check=False, timeout=300).returncode

    # With no container engine, the image has no /etc/hosts.
    with Orthanc(tmp_path) as pacs, Glewlwyd(tmp_path, 600, "127.0.0.1") as provider, serving(lis) as lis_url:
        settings = {"HOST": "127.0.0.1", "PORT": port, "PACS": pacs.url, "LIS": lis_url, "OIDC_SECRET": SECRET}
        settings |= {"OIDC_ISSUER": provider.issuer, "OIDC_CLIENT": "sentinode"}
        url = f"http://127.0.0.1:{port}"
        provider.add_client("sentinode", f"{url}/auth/callback")
        engine = httpx.Client(base_url=url, headers={"Authorization": "Bearer for-this-test"}, timeout=60)
        signer = httpx.Client(base_url=url, timeout=60)
        scanning = ("slide", "pcam-small", "--pacs", pacs.url, "--watch", "--out", "/srv")
        watcher = subprocess.Popen(in_image("sentinode", *scanning))
        review = subprocess.Popen(in_image("sentinode", "review", "/srv", **settings))
        try:
            wait_for_port(port, review)
            engine.put("/lis/case", json={"case": case, "slides": [{"slide": f"{case}-A1", "node": "A1"}]})
            pacs.receive(
                dicomized(tmp_path / "node.tif", tmp_path / "dicom", AccessionNumber=case, ContainerIdentifier="A1")
            )
            wait_until(lambda: statuses(results) == {f"{case}-A1": "ok"}, PATIENCE_S)
            health = image[1]["Healthcheck"]["Test"][1:]
            assert run(*health, PORT=port) == run(*health, "/srv") == 0

            signer.get(provider.come_back_from(signer.get("/auth/sign-in").headers["location"], "sig"))
            assert signer.get(f"/api/tile?slide={case}-A1&zoom_out=0&column=0&row=0").content.startswith(b"\xff\xd8")
            [slide] = signer.get(f"/api/case?case={case}").json()["slides"]
            mark = {"kind": "mark", "slide": slide["name"], "result_id": slide["result_id"], "key": "m" * 16}
            mark |= {"reviewer": "Signer Å", "points": [[9, 9], [309, 9], [99, 99]]}
            revision = signer.post("/api/decisions", json=mark).json()["case"]["revision"]
            sign_off = {"kind": "sign_off", "case": case, "revision": revision, "key": "s" * 16, "text": "Seen."}
            signer.post("/api/decisions", json=sign_off | {"reviewer": "Signer Å"}).raise_for_status()
            wait_until(lambda: engine.get(f"/lis/case?case={case}").json()["unsent"] == 0, PATIENCE_S)
            assert "verified by sign-in" in json.dumps(lis.bundles) and len(pacs.api.get("/series").json()) == 2
            assert 'sentinode_cases{state="signed"} 1.0' in engine.get("/metrics").text

            assert run("sentinode", "backup", "/srv", "/cache/backup") == 0
            (results / "review.sqlite").unlink()
            assert "has gone" in engine.get(f"/lis/case?case={case}").json()["error"]
            shutil.chown(shutil.copy(tmp_path / "cache/backup", tmp_path / "restored"), 10001)
            (tmp_path / "restored").rename(results / "review.sqlite")
            assert engine.get(f"/lis/case?case={case}").json()["state"] == "signed"
            assert run("sentinode", "erase", "/srv", "--case", case, "--yes") == 0
        finally:
            for process in (watcher, review):
                process.terminate()
                process.wait(60)
        assert run("sentinode", *(word for word in scanning if word != "--watch")) == 0
    files = [path for path in results.rglob("*") if path.is_file()]
    assert not any(case.encode() in path.read_bytes() or path.stat().st_mode & 0o077 for path in files)
