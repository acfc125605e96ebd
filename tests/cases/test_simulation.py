"""A seeded laboratory whose truth is known. After every step, each case has the stage of its own slides or is held.

SENTINODE_LABORATORIES sets how many are played, of 100 steps each, by command and under a watcher in turn.
"""

import hashlib
import itertools
import os
import random
import shutil
import signal
import sys
import warnings
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pytest
import xxhash

from sentinode.errors import InputError
from tests.made_laboratory import BLURRED, BROWN, glass

LABORATORIES = int(os.environ.get("SENTINODE_LABORATORIES", "0"))
STEPS = 100 if LABORATORIES else 40
MICRO, MACRO = 0.8, 2.4


@dataclass(eq=False)
class Glass:
    """A slide as it truly is, and what the laboratory has done with it."""

    case: str
    node: str
    #: Its file, as the table writes it.
    name: str
    #: Each node's lesion in mm.
    lesions: tuple
    content: bytes
    stain: str = ""
    repeats: str = ""
    #: How much of its file has come, from 0 to 1.
    copied: float | None = None
    slip: str | None = None
    other_case: str | None = None
    is_listed: bool = True
    was_told: bool = False
    #: What the reviewers have made of it.
    is_rejected: bool = False
    marked_mm: float = 0

    @property
    def sha256(self):
        return hashlib.sha256(xxhash.xxh3_128_hexdigest(self.content).encode()).hexdigest()

    @property
    def sizes_mm(self):
        sizes = [0 if self.is_rejected else size for size in self.lesions]
        return [max(size, self.marked_mm) for size in sizes]

    def row(self):
        cells = {"slide": self.name, "case": self.case, "node": self.node}
        cells["nodes"] = "" if len(self.lesions) == 1 else str(len(self.lesions))
        slips = {
            "no case": {"case": ""},
            "no node": {"node": ""},
            "respelled": {"case": self.case.lower().replace("-", " -"), "node": self.node.lower()},
            "misnamed": {"slide": self.name + "x"},
            "wrong case": {"case": self.other_case},
            "bad count": {"nodes": "two"},
        }
        return ",".join([*(cells | slips.get(self.slip, {})).values(), self.stain, self.repeats])


def true_stage(glasses):
    """Written from the TNM rules, and not from the product's code."""
    nodes = {}
    for each in glasses:
        for number, size_mm in enumerate(each.sizes_mm):
            nodes[each.node, number] = max(size_mm, nodes.get((each.node, number), 0))
    positive = sum(size_mm > 0.2 for size_mm in nodes.values())
    if not positive:
        return "pN0"
    if max(nodes.values()) <= 2:
        return "pN1mi"
    return "pN1" if positive <= 3 else "pN2" if positive <= 9 else "pN3"


class Week:
    def __init__(self, lab, seed, stack):
        self.lab, self.stack, self.random = lab, stack, random.Random(seed)
        self.is_watched = seed % 2 == 1
        self.glasses = []
        self.numbers = itertools.count(101)
        self.encoding = "utf-8"
        self.sign_offs = {}
        #: The signed cases to which nothing has happened since, but slips.
        self.finished = set()
        self.write_table()
        self.restart()

    def some(self, fits):
        fitting = [each for each in self.glasses if fits(each)]
        return self.random.choice(fitting) if fitting else None

    def of(self, case):
        return [each for each in self.glasses if each.case == case]

    def write_table(self):
        rows = [each.row() for each in self.glasses if each.is_listed and each.slip != "no row"]
        self.lab.list(*rows, header="slide,case,node,nodes,stain,repeats,Prüfer", encoding=self.encoding)

    def scan(self):
        self.write_table()
        # A command stops at a table that it cannot read, and at an empty inbox.
        with suppress(InputError):
            self.lab.scan()
        if self.encoding == "utf-8" and (self.is_watched or any(each.copied is not None for each in self.glasses)):
            for each in self.glasses:
                each.was_told |= each.copied is not None or each.slip not in ("no row", "no case")

    def restart(self):
        self.stack.close()
        if self.is_watched:
            self.stack.enter_context(self.lab.watching())

    # What happens in the laboratory.

    def new_case(self):
        number = next(self.numbers)
        case = f"S27-{number:04}"
        naming = self.random.choice(["numbered", "numbered", "by day", "overwritten"])
        for node in "ABC"[: self.random.randint(2, 3)]:
            name = {"numbered": f"{case}_{node}", "by day": f"day{number}/{node}", "overwritten": f"slide{node}"}[
                naming
            ]
            earlier = [each for each in self.glasses if each.name == name and each.is_listed]
            if any(each.copied != 1 or each.slip or not self.slide_of(each) for each in earlier):
                name = f"{case}_{node}"
            elif earlier and self.encoding == "utf-8":
                # Its row is written over, and in time its file.
                earlier[0].is_listed = False
            elif earlier:
                name = f"{case}_{node}"
            count = self.random.choice([1, 1, 1, 0, 3]) if node != "A" else 1
            lesions = tuple(self.random.choice([0, 0, 0, MICRO, MACRO]) for _ in range(count))
            self.glasses.append(Glass(case, node, name, lesions, glass(*lesions)))

    def add_slide(self):
        """A deeper level, an immunostain, or a blurred scan with its rescan."""
        first = self.some(lambda each: len(each.lesions) == 1 and not each.stain)
        if first is None:
            return
        name = f"{first.case}_{first.node}_{next(self.numbers)}"
        kind = self.random.choice(["level", "stain", "blurred"])
        if kind == "stain":
            self.glasses.append(Glass(first.case, first.node, name, (0,), glass(0, tissue=BROWN), stain="CK"))
        else:
            lesions = (self.random.choice([0, MICRO]),)
            self.glasses.append(Glass(first.case, first.node, name, lesions, glass(*lesions)))
        if kind == "blurred":
            self.glasses[-1].repeats = f"{name}b"
            self.glasses.append(Glass(first.case, first.node, f"{name}b", (0,), glass(0, tissue=BLURRED)))
        self.finished.discard(first.case)

    def copy(self, share=None):
        each = self.some(lambda each: each.copied != 1)
        if each is not None:
            each.copied = share or min(1, (each.copied or 0) + self.random.choice([0, 0.4, 1, 1, 1]))
            self.lab.put(f"{each.name}.tif", each.content[: round(each.copied * len(each.content))])
            self.finished.discard(each.case)

    def slip(self):
        """Only those that leave a trace: a wrong case that is valid shows only by the number in the file's name."""
        each = self.some(lambda each: each.is_listed and not each.slip and not each.repeats and each.name[-1] != "b")
        if each is None or each.name.startswith("slide") or any(other.slip for other in self.of(each.case)):
            return
        slips = ["no node", "respelled", "bad count"]
        if each.name.startswith(each.case):
            slips += ["no case", "no row"]
            slips += ["misnamed"] if not each.was_told and not each.marked_mm else []
            other = self.some(lambda other: other.case != each.case and not any(o.slip for o in self.of(other.case)))
            if other is not None and not each.marked_mm:
                slips += ["wrong case"] * 2
                each.other_case = other.case
        each.slip = self.random.choice(slips)
        if each.slip == "no row" and each.copied is None:
            # With its row deleted and no file, the laboratory has said that there is no such slide.
            each.slip = None

    def put_right(self, each=None):
        each = each or self.some(lambda each: each.slip)
        if each is None:
            return
        was_wrong, each.slip = each.slip == "wrong case", None
        self.encoding = "utf-8"
        self.scan()
        slide = self.slide_of(each)
        if was_wrong and slide is not None and slide.place.case.upper().replace(" ", "") != each.case:
            if self.random.random() < 0.5:
                self.lab.command(self.lab.inbox / f"{each.name}.tif")
            else:
                nodes = None if len(each.lesions) == 1 else len(each.lesions)
                place = {"case": each.case, "node": each.node, "nodes": nodes, "stain": each.stain or None}
                self.lab.do("assign", slide, place=place)
                for stub in self.stubs_of(each):
                    self.lab.do("leave_out", stub, text=each.case)

    def stubs_of(self, each):
        """A file that had hardly begun when its row gave it another case cannot be told from another patient's."""
        slides = self.cases()[each.case].slides if each.other_case else []
        unread = [slide for slide in slides if slide.result.is_superseded and not slide.result.is_viewable]
        return [slide for slide in unread if slide.result.file_name == each.name]

    def save_otherwise(self):
        self.encoding = self.random.choice(["utf-8", "utf-8", "utf-8", "cp1252", "utf-16"])

    def lose_result(self):
        each = self.some(lambda each: each.copied == 1 and each.is_listed and not each.name.startswith("slide"))
        slide = each and self.slide_of(each)
        if slide and not slide.result.is_lost and slide.place:
            shutil.rmtree(slide.stored.folder) if self.random.random() < 0.5 else (
                slide.stored.folder / "slide.json"
            ).unlink()
            self.lab.workstation.keep_up()
            self.check()

    def rescan(self):
        each = self.some(lambda each: each.copied == 1 and each.is_listed and not each.slip)
        if each is not None and self.encoding == "utf-8" and not self.is_watched:
            self.scan()
            self.lab.options["threshold"] = self.random.choice([0.6, 0.7, 0.8])
            self.lab.command(overwrite=True)
            self.finished.clear()
        elif self.is_watched:
            self.lab.options["threshold"] = self.random.choice([0.6, 0.7, 0.8])
            self.write_table()
            self.restart()

    def kill(self):
        """A scan dies just before some file is put in place, or the ledger is opened."""
        self.copy()
        self.write_table()
        self.stack.close()
        countdown = itertools.count(self.random.randint(1, 45), -1)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            child = os.fork()
        if not child:
            events = ("os.rename", "sqlite3.connect")
            sys.addaudithook(lambda event, _: event in events and not next(countdown) and signal.raise_signal(9))
            try:
                with suppress(InputError), self.lab.watching() if self.is_watched else ExitStack():
                    self.lab.scan()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -9)
        self.lab.workstation.keep_up()
        self.check_nothing_crosses()
        self.restart()

    # What the reviewers do.

    def cases(self):
        cases = self.lab.workstation.cases()
        return {case.key.case.upper().replace(" ", ""): case for case in cases if case.key.case}

    def slide_of(self, each):
        """The slide that has this glass's file, whole or in part."""
        path = str(self.lab.inbox / f"{each.name}.tif")
        for case in self.lab.workstation.cases():
            for slide in case.slides:
                is_whole = slide.result.content is not None and slide.result.content.sha256 == each.sha256
                is_part = each.copied not in (None, 1) and slide.summary.source == path
                if is_whole or is_part:
                    return slide
        return None

    def decide(self):
        each = self.some(lambda each: not each.slip and each.was_told)
        case = each and self.cases().get(each.case)
        if not case or case.state == "signed":
            return
        awaited = [slide for slide in case.slides if slide.is_awaited and slide.label == each.name]
        slide = awaited[0] if awaited else self.slide_of(each) if each.copied is not None else None
        if slide is None or slide.name not in [other.name for other in case.slides] or slide.result.is_lost:
            return
        self.finished.discard(each.case)
        kind = self.random.choice(["note", "mark", "reject"])
        if kind == "mark" and len(each.lesions) == 1:
            each.marked_mm = max(each.marked_mm, size_mm := self.random.choice([1.0, 3.0]))
            self.lab.do("mark", slide, diameter_mm=size_mm)
        elif kind == "reject" and slide.summary.status == "ok" and each.copied == 1:
            for finding in slide.tumour:
                if finding.finding.kind == "lesion":
                    self.lab.do("reject", slide, finding=finding.finding.id)
            each.is_rejected = True
        else:
            self.lab.do("note", slide, text=each.case)

    def sign(self):
        cases = self.cases()
        if not cases:
            return
        name = self.random.choice(sorted(cases))
        case = cases[name]
        self.finished.discard(name)
        if case.state == "signed":
            self.lab.do("undo", case=name, undoes=case.signed.number)
            return
        entry = self.lab.sign(name, text=name)
        self.sign_offs[entry.number] = entry
        if not case.holds and all(each.copied == 1 and not each.slip for each in self.of(name)):
            self.finished.add(name)

    # What must hold.

    def check_nothing_crosses(self):
        owners = {each.sha256: each for each in self.glasses}
        cases = self.cases()
        for name, case in cases.items():
            assert all(entry.text == name for entry in case.entries if entry.text), "a note has crossed"
            for slide in case.slides:
                owner = owners.get(slide.result.content and slide.result.content.sha256)
                if owner is not None and owner.case != name:
                    assert owner.other_case == name and case.holds, f"{slide.name} is under another patient"
            if case.state == "signed":
                assert case.reviewed.text == case.signed.sign_off.conclusion
        saved = {entry.number: entry for case in cases.values() for entry in case.entries}
        assert self.sign_offs.items() <= saved.items()
        return cases

    def check(self):
        if not (self.lab.out / "stages.csv").exists():
            return
        self.lab.stages()
        for name, case in self.check_nothing_crosses().items():
            truth = true_stage(each for each in self.of(name) if each.was_told)
            assert case.holds or case.reviewed.text == truth, name

    def check_every_hold_clears(self):
        self.encoding = "utf-8"
        while self.some(lambda each: each.copied != 1):
            self.copy(1)
        self.scan()
        for each in self.glasses:
            if each.slip:
                self.put_right(each)
        # Only a new start looks again for a file whose result has been deleted.
        self.restart()
        self.scan()
        self.check()
        cases = self.cases()
        assert {name: [hold.cause for hold in case.holds] for name, case in cases.items() if case.holds} == {}
        assert cases.keys() == {each.case for each in self.glasses} and not self.lab.workstation.notices()
        stubs = sum(len(self.stubs_of(each)) for each in self.glasses)
        assert sum(len(case.slides) for case in self.lab.workstation.cases()) == len(self.glasses) + stubs
        assert {cases[name].state for name in self.finished} <= {"signed"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(LABORATORIES or 2))
def test_each_case_has_the_stage_of_its_own_slides_or_is_held(lab, seed):
    with ExitStack() as stack:
        week = Week(lab, seed, stack)
        weights = {
            week.new_case: 2,
            week.add_slide: 1,
            week.copy: 10,
            week.slip: 3,
            week.put_right: 2,
            week.save_otherwise: 1,
            week.lose_result: 0.5,
            week.rescan: 0.3,
            week.kill: 1.5,
            week.decide: 4,
            week.sign: 2,
        }
        week.new_case()
        for step in week.random.choices(list(weights), list(weights.values()), k=STEPS):
            step()
            if step not in (week.decide, week.sign):
                week.scan()
            week.check()
        week.check_every_hold_clears()
