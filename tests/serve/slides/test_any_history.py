"""Whatever is done to slides and to their scans, each slide keeps one row, and it is its own.

SENTINODE_HISTORIES sets how many seeded histories are played.
"""

import os
import random
import shutil
from contextlib import suppress

import pytest
import xxhash

from sentinode.errors import InputError
from sentinode.eval.slide_report import write_index
from sentinode.serve.slides import read_results, scan_slides
from tests.forked import Forked
from tests.made import rows_of
from tests.made_slides import GLASS, node, windows_of, write_slide

HISTORIES = int(os.environ.get("SENTINODE_HISTORIES", "2"))
STEPS = 30


class Lab:
    """Slides in a few folders, under a few names. No two have the same pixels, and odd ones have a lesion."""

    def __init__(self, root, bundle, seed):
        self.root, self.out, self.bundle = root, root / "out", bundle
        self.random = random.Random(seed)
        self.files = {}
        self.hashes = []
        self.names = {}
        self.scanned = set()
        self.threshold = 0.6

    def free_path(self):
        paths = [self.root / f"day{day}/{name}.tif" for day in range(4) for name in ("node", "A1", "a1", "x")]
        path = self.random.choice([path for path in paths if path not in self.files])
        path.parent.mkdir(exist_ok=True)
        return path

    def write(self, path):
        number = len(self.hashes)
        pixels = node(5, 5, [(1, 1, 3, 3)] if number % 2 else ())
        pixels[0, 0] = GLASS - 1 - number
        write_slide(path, pixels, levels=1)
        self.files[path] = number
        self.hashes.append((xxhash.xxh3_128_hexdigest(path.read_bytes()),))

    def some_file(self):
        return self.random.choice(sorted(self.files))

    def add(self):
        if len(self.files) < 8:
            self.write(self.free_path())

    def change(self):
        self.write(self.some_file())

    def move(self):
        path = self.some_file()
        self.files[path.rename(self.free_path())] = self.files.pop(path)

    def copy_and_delete(self):
        path = self.some_file()
        if self.files[path] in self.scanned:
            self.files[shutil.copyfile(path, self.free_path())] = self.files.pop(path)
            path.unlink()

    def swap(self):
        one, other = self.some_file(), self.some_file()
        spare = one.rename(self.root / "spare")
        if other != one:
            other.rename(one)
        spare.rename(other)
        self.files[one], self.files[other] = self.files[other], self.files[one]

    def chmod(self):
        self.some_file().chmod(self.random.choice([0o600, 0o644]))

    def archive(self):
        if len(self.files) > 1:
            path = self.some_file()
            del self.files[path]
            path.unlink()

    def some_files(self):
        return self.random.sample(sorted(self.files), self.random.randint(1, len(self.files)))

    def scan(self):
        paths = self.some_files()
        # It is an error if every slide has a result under another rule.
        with suppress(InputError):
            rows = scan_slides(self.bundle, paths, self.out, threshold=self.threshold, index=write_index)
            assert [row.source for row in rows] == list(map(str, paths))
        names = {slide.result.content.hashes for slide in read_results(self.out) if slide.result.is_scanned}
        assert {self.hashes[self.files[path]] for path in paths} <= names

    def change_the_rule(self):
        """With the rule as it was, --overwrite lets a changed file replace a slide. So only known ones are named."""
        self.threshold = self.random.choice([0.55, 0.6, 0.65])
        paths = [path for path in self.some_files() if self.files[path] in self.scanned]
        if paths:
            rows = scan_slides(
                self.bundle, paths, self.out, threshold=self.threshold, overwrite=True, index=write_index
            )
            assert {row.status for row in rows} == {"ok"}

    def kill(self):
        options = ["--out", self.out, "--threshold", self.threshold, "--threads", 1]
        Forked("slide", self.bundle, *self.some_files(), *options, fatal_rename=self.random.randint(1, 50)).end(
            -9, 0, 1, 3
        )

    def check(self, killed):
        slides = read_results(self.out)
        scanned = [slide for slide in slides if slide.result.is_scanned]
        numbers = [self.hashes.index(slide.result.content.hashes) for slide in scanned]
        assert len(set(numbers)) == len(numbers), "a slide has two rows"
        assert self.scanned <= set(numbers), "a slide has lost its row"
        self.scanned = set(numbers)
        for number, slide in zip(numbers, scanned, strict=True):
            assert self.names.setdefault(number, slide.name) == slide.name
            assert slide.result.summary.lesions == len(slide.outlines) == number % 2
            assert (windows_of(slide.path("windows.csv").parent)[:, 2].max() > 0.8) == number % 2
        table = rows_of(self.out / "slides.csv")
        assert (self.out / "index.html").exists()
        if not killed:
            assert [(row["slide"], row["status"]) for row in table] == [
                (slide.name, slide.result.summary.status) for slide in slides
            ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(HISTORIES))
def test_every_slide_keeps_one_row_of_its_own(bundle, tmp_path, seed):
    lab = Lab(tmp_path, bundle, seed)
    lab.add()
    lab.scan()
    file_steps = [lab.add, lab.add, lab.change, lab.move, lab.copy_and_delete, lab.swap, lab.chmod, lab.archive]
    for _ in range(STEPS):
        lab.random.choice(file_steps)()
        step = lab.random.choice([lab.scan, lab.scan, lab.kill, lab.change_the_rule])
        step()
        if step != lab.change_the_rule:
            lab.check(killed=step == lab.kill)

    scan_slides(bundle, sorted(lab.files), lab.out, threshold=lab.threshold, overwrite=True, index=write_index)
    rows = rows_of(lab.out / "slides.csv")
    for path, number in lab.files.items():
        assert [row["lesions"] for row in rows if row["source"] == str(path)] == [str(number % 2)]
