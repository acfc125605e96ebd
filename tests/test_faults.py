"""Each stage under kills, a full disk, a read-only one and a rival. SENTINODE_KILLS sets the kills a stage."""

import hashlib
import json
import os
import random
import re
import shutil
import subprocess
import time
from dataclasses import dataclass

import pytest

from tests.forked import Forked
from tests.made import drawn, rows_of, write_kaggle, write_pcam
from tests.made_slides import node, rectangle, write_asap, write_slide

KILLS = int(os.environ.get("SENTINODE_KILLS", "2"))
STUDY = "settings = { backbone = 'student', recipe = 'plain', epochs = 2 }\naxes = { lr = [0.01, 0.001] }"
#: A command, the files that must be whole whenever they exist, and those that change until its end.
STAGES = {
    "train": ("train pcam --backbone student --epochs 3 --batch-size 8 --out {out}", "", "best.safetensors"),
    "predict": ("predict bundle kaggle/test --out {out}/scores.csv", "scores.csv*", ""),
    "distill": ("distill run --epochs 2 --batch-size 8 --out {out}", "", "best.safetensors"),
    "sweep": ("sweep study.toml pcam --no-engines --out {out}", "runs/*/logits.npz", "results.csv runs/*/best.*"),
    "export": ("export run --out {out}", "manifest.json *.onnx *.npy *.md", ""),
    "compile": ("compile bundle --precision int8", "engines/*.engine", ""),
    "submit": ("submit bundle kaggle --out {out}/submission.csv", "submission.csv*", ""),
    "eval": ("eval bundle pcam --out {out}", "scores.csv metrics.json report.html", ""),
    "slide": ("slide bundle slides --out {out}", "*/*.csv */*.geojson */*.png */report.html", "slides.csv index.html"),
    "extract": ("data extract slides --annotations marks --per-class 6 --out {out}", "*/*/*.png", "groups.csv"),
}
QUICK = ("train", "predict")


@pytest.fixture(scope="module")
def inputs(bundle, tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    for seed, split in enumerate(("train", "valid", "test")):
        write_pcam(root / "pcam", split, *drawn(16, 10 + seed))
    write_kaggle(root / "kaggle", *drawn(4, 13), drawn(100, 14)[0])
    for name in ("first", "second"):
        write_slide(root / f"slides/{name}.tif", node(6, 6, [(2, 2, 2, 2)]))
        write_asap(root / f"marks/{name}.xml", ("Tumor", rectangle(192, 192, 384, 384)))
    (root / "study.toml").write_text(STUDY)
    (root / "bundle").symlink_to(bundle)
    Forked("train", root / "pcam", "--backbone", "student", "--epochs", 1, "--out", root / "run").end()
    return root


@dataclass
class Stage:
    name: str
    whole: dict | None = None
    result: dict | None = None
    seconds: float = 0
    renames: int = 0
    size: int = 0

    def start(self, out, **fault):
        words = [word.format(out=out) for word in STAGES[self.name][0].split()]
        cache = {"SENTINODE_CACHE": out} if self.name == "compile" else {}
        return Forked(*words, *([] if self.name == "extract" else ["--device", "cpu"]), **cache, **fault)

    def files(self, out, patterns):
        return {path.relative_to(out): content(path) for pattern in patterns.split() for path in visible(out, pattern)}

    def check_nothing_is_half_written(self, out):
        assert self.files(out, STAGES[self.name][1]).items() <= self.whole.items()
        for record in visible(out, "**/*.json"):
            assert json.loads(record.read_text())

    def check_rerun(self, out):
        self.check_nothing_is_half_written(out)
        said = self.start(out).end()
        assert self.files(out, " ".join(STAGES[self.name][1:])) == self.result
        assert self.name != "compile" or "int8 on openvino (cpu): ready" in said


def visible(folder, pattern):
    return [path for path in folder.glob(pattern) if not path.name.startswith(".")]


def content(path):
    if path.name == "results.csv":
        return [{name: cell for name, cell in row.items() if "seconds" not in name} for row in rows_of(path)]
    if path.suffix == ".engine":
        # Two builds of a dense engine differ in a few bytes.
        return round(path.stat().st_size, -4)
    # A slide's row and report say when it was scanned.
    timeless = re.sub(rb"\d{4}-\d\d-\d\d(T| at )\d\d:\d\d(:\d\d)?", b"", path.read_bytes())
    return hashlib.sha256(timeless).hexdigest()


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[] if name in QUICK else pytest.mark.slow) for name in STAGES]
)
def stage(request, inputs, tmp_path_factory):
    """A stage, with what it does when nothing goes wrong."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(inputs)
        stage, out, started = Stage(request.param), tmp_path_factory.mktemp("unbroken"), time.monotonic()
        (unbroken := stage.start(out)).end()
        stage.seconds, stage.renames = time.monotonic() - started, unbroken.renames.value
        _, whole, growing = STAGES[stage.name]
        stage.whole, stage.result = stage.files(out, whole), stage.files(out, f"{whole} {growing}")
        stage.size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
        assert stage.result and all(visible(out, pattern) for pattern in f"{whole} {growing}".split())
        yield stage


@pytest.fixture
def disk(tmp_path):
    """Remounts a real file system at `tmp_path` with the given options."""
    if not shutil.which("mount") or subprocess.run(["mount", "-t", "tmpfs", "tmpfs", tmp_path], check=False).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield lambda options: subprocess.run(["mount", "-o", f"remount,{options}", tmp_path], check=True)
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_killed_at_a_random_moment_it_resumes_to_the_same_result(stage, tmp_path):
    rng = random.Random(stage.name)
    for number in range(KILLS):
        out = tmp_path / str(number)
        # A clock seldom hits the instant between two files, so every other kill is aimed at one.
        if number % 2:
            stage.start(out, fatal_rename=rng.randint(1, stage.renames)).end(-9, 0)
        else:
            doomed = stage.start(out)
            doomed.process.join(rng.uniform(0, stage.seconds))
            doomed.process.kill()
            doomed.end(-9, 0)
        stage.check_rerun(out)
        shutil.rmtree(out)


def test_a_full_or_read_only_disk_gets_a_message_and_loses_nothing(stage, tmp_path, disk):
    for options, cause in (("ro", "Read-only file system"), (f"rw,size={stage.size // 2 + 1}", "No space left")):
        disk(options)
        assert cause in stage.start(tmp_path / "out").end(1)
    disk("size=1g")
    stage.check_rerun(tmp_path / "out")


def test_two_at_once_leave_one_whole_result(stage, tmp_path):
    rivals = [stage.start(tmp_path) for _ in range(2)]
    for rival in rivals:
        said = rival.end(0, 1)
        assert rival.process.exitcode == 0 or "Another process is writing" in said
    assert any(rival.process.exitcode == 0 for rival in rivals)
    assert stage.files(tmp_path, " ".join(STAGES[stage.name][1:])) == stage.result
