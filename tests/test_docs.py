import re
import shlex

import numpy as np
import pytest
import typer

from sentinode.cli.main import app
from sentinode.data.synthetic import draw_data_set
from sentinode.train import plan_sweep
from tests.forked import Forked
from tests.made import drawn, write_kaggle, write_medmnist, write_pcam
from tests.made_slides import node, rectangle, write_asap, write_slide

#: Later pages use what earlier ones made.
FIRST_PAGES = ("README.md", "training.md", "setting-up.md")
#: The last of an option's values counts.
SCALED_DOWN = {
    "train": "--backbone student --epochs 1",
    "distill": "--epochs 1",
    "review": "--port 0",
    "sweep": "--dry-run",
    "bench": "--runtime openvino --precision int8 --batch-size 8 --seconds 0.01 --repeats 1",
}
#: These need the internet, a cluster, a server or a reviewer, or take long. Other tests run them.
ONLY_PARSED = {"fetch", "--cluster", "--input-size", "serve", "--reviewed", "import", "--pacs", "--lis", "erase"}
#: These never end, and are stopped once they have said this.
STOPPED_AT = {"--watch": "second: ", "review": "http://"}


def pages(root, pattern="*.md"):
    found = [*root.glob(pattern), *root.glob(f"docs/**/{pattern}")]
    return sorted(found, key=lambda page: ((*FIRST_PAGES, page.name).index(page.name), page.name))


def blocks(root, language, pattern="*.md"):
    text = "\n".join(page.read_text() for page in pages(root, pattern))
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """The file and the anchor of each link into the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_and_anchor_resolves(pytestconfig):
    for page in pages(pytestconfig.rootpath):
        for path, anchor in links(page):
            assert path.exists(), page
            assert not anchor or anchor in anchors(path), page


def test_the_readme_lists_every_page(pytestconfig):
    root = pytestconfig.rootpath.resolve()
    assert set(root.glob("docs/**/*.md")) <= {path for path, _ in links(root / "README.md")}


def test_the_architecture_names_only_what_exists(pytestconfig):
    root = pytestconfig.rootpath
    paths = re.findall(r"`(\w+/[\w/.]+)`", (root / "docs/architecture.md").read_text())
    assert paths
    assert [path for path in paths if not (root / path).exists()] == []


@pytest.fixture
def commands(pytestconfig):
    text = "\n".join(blocks(pytestconfig.rootpath, "sh")).replace("\\\n", " ")
    lines = re.split(r"\n| &&\s+|;\s+", text)
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sentinode ")]


def test_every_documented_command_and_option_exists(commands):
    assert len(commands) > 10
    for words in commands:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
        assert {word for word in words if word.startswith("--")} <= known


@pytest.mark.slow
def test_the_documented_commands_run_on_small_inputs(commands, pytestconfig, bundle, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SENTINODE_CACHE", str(tmp_path / "cache"))
    for seed, split in enumerate(("train", "valid", "test")):
        write_pcam(tmp_path / "DATA", split, *drawn(12, 20 + seed))
    write_kaggle(tmp_path / "KAGGLE_DIR", *drawn(14, 23), drawn(4, 24)[0])
    # Turned, so that the two slides share no patch.
    for turns, name in enumerate(("first", "second")):
        write_slide(tmp_path / f"slides/{name}.tif", np.rot90(node(6, 6, [(2, 2, 2, 2)]), turns))
        write_asap(tmp_path / f"annotations/{name}.xml", ("Tumor", rectangle(96, 96, 384, 384)))
    write_slide(tmp_path / "unseen-slides/third.tif", node(6, 6, [(1, 1, 3, 3)]))
    (tmp_path / "unseen.csv").write_text("slide,label\nthird,micro\n")
    links = {"BUNDLE": bundle, "patches": folders / "test", "our-labelled-patches": folders, "data/pcam": "DATA"}
    links |= {"inbox": "slides", "CAMELYON17/images": "slides"}
    (tmp_path / "cases.csv").write_text("slide,case,node\nfirst,A,1\nsecond,A,2\n")
    (tmp_path / "diagnoses.csv").write_text("slide,label\nfirst,micro\nsecond,micro\n")
    for name, target in (links | {"benchmarks": pytestconfig.rootpath / "benchmarks"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).symlink_to(tmp_path / target)
    write_medmnist(tmp_path / "data/breastmnist.npz")
    for words in commands:
        if ONLY_PARSED & set(words) or any("camelyon16" in word.lower() for word in words):
            continue
        running = Forked(*words, *SCALED_DOWN.get(words[0], "").split(), *["--overwrite"] * ("--out" in words))
        last_words = [STOPPED_AT[word] for word in words if word in STOPPED_AT]
        if last_words:
            running.stop_once_it_says(last_words[0])
        else:
            running.end()


def test_the_documented_study_plans(pytestconfig, tmp_path):
    [study] = blocks(pytestconfig.rootpath, "toml", "studies.md")
    (tmp_path / "mine.toml").write_text(study)
    assert len(plan_sweep(tmp_path / "mine.toml").sweep.cells) == 12


@pytest.mark.slow
def test_the_python_example_runs(pytestconfig, tmp_path, monkeypatch):
    [example] = blocks(pytestconfig.rootpath, "python", "python.md")
    monkeypatch.chdir(tmp_path)
    draw_data_set(tmp_path / "data", train=16, valid=8, test=8)
    exec(example)
    assert (tmp_path / "evaluation/report.html").exists()
