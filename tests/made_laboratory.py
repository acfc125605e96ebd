"""A laboratory whose slides are painted with what they hold, so that a scan needs no model and the truth is known.

All but the scoring is the product's own: reading, matching, the ledger, the tables and the workstation.
"""

import html
import io
import itertools
import re
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

import numpy as np
import tifffile
from PIL import Image

from sentinode.cases.actions import Action
from sentinode.eval.slide_report import write_index
from sentinode.formats.slide import OVERVIEW, SCAN, Grid
from sentinode.quality.judging import Quality
from sentinode.review.workstation import Workstation
from sentinode.serve.slides import Watch, processes, scan_slides
from sentinode.serve.slides.scoring.scanner import Scored
from sentinode.slides.findings.window_scores import UNREADABLE, Scan
from sentinode.slides.reading.plane import Plane
from sentinode.slides.reading.slide import Box
from tests.made import Notes, rows_of

SPACING_UM = 16
GLASS, NODE, TUMOUR, BLURRED, BROWN = (243,) * 3, (120, 80, 150), (100, 60, 150), (130, 90, 150), (140, 100, 60)
_WIDTH_PX, _NODE_PX, _GAP_PX = 224, 56, 32
_SERIALS = itertools.count()


def painted(*nodes, tissue=NODE):
    """Pixels of nodes in a column. Each is its lesion's length in mm, 0 for none, or several (start, length)."""
    pixels = np.full((_GAP_PX + max(1, len(nodes)) * (_NODE_PX + _GAP_PX), _WIDTH_PX, 3), GLASS, np.uint8)
    for index, lesions in enumerate(nodes):
        top = _GAP_PX + index * (_NODE_PX + _GAP_PX)
        pixels[top : top + _NODE_PX, 12:-12] = tissue
        for start_mm, length_mm in lesions if isinstance(lesions, list) else [(0, lesions)]:
            left = 20 + round(1000 * start_mm / SPACING_UM)
            pixels[top + 24 : top + 32, left : left + round(1000 * length_mm / SPACING_UM)] = TUMOUR
    # No two files are the same.
    pixels[1, 1:33:2, 0] -= np.unpackbits(np.array([next(_SERIALS)], ">u2").view(np.uint8))
    return pixels


def glass(*nodes, tissue=NODE):
    """The bytes of a slide's file."""
    file = io.BytesIO()
    resolution = {"resolution": (1e4 / SPACING_UM,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(file, painted(*nodes, tissue=tissue), tile=(64, 64), compression="zlib", **resolution)
    return file.getvalue()


class _PaintReader:
    """Stands where the scanner does."""

    engine = {"precision": "fp32", "engine": "none", "device": "cpu"}  # noqa: RUF012

    def __init__(self, progress):
        self.progress = progress

    def accepts(self, precision):
        return True

    def score(self, slide, stamp, stored, folder):
        width, height = slide.sizes[0]
        pixels, holes = Plane(slide, slide.spacing_um[0]).read(Box(0, 0, width, height))
        unread = np.zeros((height, width), bool)
        for hole in holes:
            unread[hole.slices] = True
        red = pixels[::2, ::2, 0].ravel()
        quality = np.select(
            [unread[::2, ::2].ravel(), red == BLURRED[0], red == BROWN[0], red > 200],
            [UNREADABLE, Quality.BLURRED, Quality.UNUSUAL_COLOUR, Quality.BACKGROUND],
        ).astype(np.uint8)
        cells = np.flatnonzero(quality != Quality.BACKGROUND)
        logits = np.column_stack([np.zeros(len(cells)), np.where(red[cells] == TUMOUR[0], 8, -8)]).astype(np.float32)
        Scan(cells, logits, quality[cells], key="").write(folder / SCAN)
        Image.fromarray(pixels).save(folder / OVERVIEW)
        steps = {"first_centre_level0": (1, 1), "step_level0": (2, 2), "spacing_um": slide.spacing_um}
        grid = Grid(rows=height // 2, columns=width // 2, bounds_level0=(0, 0, width, height), **steps)
        return Scored(self.engine, grid, 0, (0, 0, width, height))


class _Rounds:
    """In place of a watcher's `stop`: it waits after each look until it is told to look again."""

    def __init__(self):
        self.may_look, self.has_looked = threading.Semaphore(0), threading.Semaphore(0)
        self.is_stopped = False

    def is_set(self):
        return self.is_stopped

    def wait(self, _):
        self.has_looked.release()
        self.may_look.acquire()


class Laboratory:
    """An inbox, a table and results. `scan` is a command or, while `watching`, the watcher's next look."""

    def __init__(self, root, monkeypatch):
        monkeypatch.setattr(processes, "open_scanner", lambda _, notes: nullcontext(_PaintReader(notes)))
        self.inbox, self.out, self.table = root / "inbox", root / "out", root / "cases.csv"
        self.inbox.mkdir()
        self.out.mkdir()
        self.notes = Notes()
        self.options = {"threshold": 0.7, "smoothing_um": 0, "index": write_index}
        self._rounds = self._workstation = None

    def put(self, name, content):
        path = self.inbox / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    def list(self, *rows, header="slide,case,node,nodes,stain,repeats", encoding="utf-8"):
        self.table.write_bytes("\n".join([header, *rows, ""]).encode(encoding))

    def command(self, *paths, **options):
        given = {"cases": self.table if self.table.exists() else None, "progress": self.notes}
        return scan_slides("pcam-small", paths or self.inbox, self.out, **self.options | given | options)

    def scan(self):
        if self._rounds is None:
            self.command()
        else:
            self._rounds.may_look.release()
            self._rounds.has_looked.acquire()
            assert not self._rounds.is_stopped

    @contextmanager
    def watching(self, on_rows=lambda rows: None):
        rounds = self._rounds = _Rounds()

        def watch():
            try:
                self.command(watch=Watch(settle_s=0, stop=rounds, on_rows=on_rows))
            finally:
                rounds.is_stopped = True
                rounds.has_looked.release()

        with ThreadPoolExecutor(1) as pool:
            ended = pool.submit(watch)
            rounds.has_looked.acquire()
            try:
                yield
            finally:
                self._rounds = None
                rounds.is_stopped = True
                rounds.may_look.release()
                ended.result()

    @property
    def workstation(self):
        if self._workstation is None:
            self._workstation = Workstation(self.out, self.options["index"], self.options.get("report"))
        return self._workstation

    def case(self, name):
        return self.workstation.case(name, None)

    def slide(self, case, label):
        [slide] = [slide for slide in self.case(case).slides if slide.label == label]
        return slide

    def do(self, kind, slide=None, **fields):
        """Act in the workstation, on a slide or on its name."""
        slide = self.workstation.slide(slide) if isinstance(slide, str) else slide
        if slide is not None:
            fields |= {"slide": slide.name, "result_id": slide.result.result_id}
        entry = self.workstation.record(Action(key=uuid.uuid4().hex, reviewer="A", kind=kind, **fields))
        self.workstation.keep_up()
        return entry

    def sign(self, case, text=""):
        return self.do("sign_off", case=case, revision=self.case(case).revision, text=text)

    def holds(self, case):
        return sorted(hold.code for hold in self.case(case).holds)

    def stages(self):
        """Each case's stage as reviewed, once `stages.csv`, the index and the workstation are seen to agree."""
        rows = rows_of(self.out / "stages.csv")
        index = html.unescape(re.sub(r"<[^>]*>", "", (self.out / "index.html").read_text().split("<h2>Slides")[0]))
        self.workstation.refresh()
        worklist = {row.for_browser["case"]: row.for_browser for row in self.workstation.worklist()}
        assert {row["case"] for row in rows} == worklist.keys() - {None}
        stages = {}
        for row in rows:
            case = self.case(row["case"])
            proposed = row["stage"] + (" or higher" if row["lower_bound"] == "true" else "")
            holds = case.proposed.holds
            assert (proposed, row["holds"]) == (case.proposed.text, " ".join(map(str, holds)))
            reviewed = case.signed.sign_off.category if case.state == "signed" else case.reviewed.text
            assert (row["reviewed_stage"], row["review_state"]) == (reviewed, case.state)
            assert (worklist[row["case"]]["conclusion"], worklist[row["case"]]["state"]) == (reviewed, case.state)
            stages[row["case"]] = case.reviewed.text
            assert f"\n{row['case']}\n{proposed}{''.join(f'Held: {hold}' for hold in holds)}\n" in index
            assert bool(holds) == (proposed == "pNX" or proposed.endswith("or higher"))
        return stages
