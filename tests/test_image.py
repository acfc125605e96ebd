"""The built image, as its own user, with a read-only root and only loopback. `make test-image` runs these."""

import json
import os
import re
import shlex
import subprocess

import numpy as np
import pytest
import yaml

from tests.made import drawn, rows_of, sentinode
from tests.made_slides import mosaic, write_dicom, write_slide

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
    root = image[0]
    cache.mkdir(exist_ok=True)
    cache.chmod(0o1777)
    mounts = f"""
        ip link set lo up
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
    subprocess.run(["unshare", "--net", "--mount", "bash", "-ec", mounts + script], check=True, timeout=300)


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
