"""Several slides at once."""

import os
import signal

import pytest

from sentinode.errors import UsageError
from sentinode.formats.bundle import Bundle
from sentinode.serve.slides import scan_slides
from sentinode.serve.slides.processes import suitable_jobs
from sentinode.system.machine import Share
from tests.made import Notes
from tests.made_slides import node, write_slide

GB = 2**30


@pytest.mark.parametrize(
    ("share", "jobs"),
    [
        (Share(1, GB // 2, has_gpu=False), 1),
        (Share(16, 64 * GB, has_gpu=False), 8),
        (Share(64, 4 * GB, has_gpu=False), 4),
        (Share(64, 256 * GB, has_gpu=True), 8),
    ],
)
def test_the_default_fits_the_cores_the_memory_and_the_gpu(bundle, share, jobs):
    assert suitable_jobs(share, Bundle.open(bundle)) == jobs


def test_no_jobs_are_refused(bundle, tmp_path):
    with pytest.raises(UsageError, match="`jobs=` must be from 1"):
        scan_slides(bundle, tmp_path, tmp_path / "out", jobs=0)


@pytest.mark.slow
@pytest.mark.parametrize("cluster", [None, "local"])
def test_long_lived_workers_give_the_same_results_though_one_is_killed(bundle, tmp_path, cluster):
    if cluster:
        pytest.importorskip("ray")
    slides = [write_slide(tmp_path / f"{rows}.tif", node(rows)) for rows in range(6, 12)]
    log = tmp_path / "log"
    log.touch()

    def report(stored):
        is_first_try = f"slide {stored.name} " not in log.read_text()
        with log.open("a") as file:
            file.write(f"slide {stored.name} {os.getpid()}\n")
        if stored.name == "7" and is_first_try:
            os.kill(os.getpid(), signal.SIGKILL)

    notes = Notes()
    options = {"device": "cpu", "progress": notes}
    rows = scan_slides(bundle, slides, tmp_path / "two", jobs=2, cluster=cluster, report=report, **options)
    assert sum("Running on" in note for note in notes.lines) == 1
    _, names, processes = zip(*map(str.split, log.read_text().splitlines()), strict=True)
    assert sorted(map(int, names)) == [6, 7, 7, 8, 9, 10, 11]
    assert len(set(processes)) <= 3 and str(os.getpid()) not in processes

    for row, alone in zip(rows, scan_slides(bundle, slides, tmp_path / "one", **options), strict=True):
        assert row.model_copy(update={"scanned_at": alone.scanned_at}) == alone and row.verdict == "lesion"
        windows = [(tmp_path / out / row.slide / "windows.csv").read_bytes() for out in ("one", "two")]
        assert windows[0] == windows[1]
