"""What can leave a case in doubt. A held case is `pNX` or has a lower bound, and signing it takes a reason."""

from sentinode.formats.stored import Frozen

#: Each code's cause and remedy. The ledger stores these codes, so they stay. The words may change.
_FROM_ITS_SLIDES = {
    "awaited": (
        "{slide} is listed, and has not come.",
        "Scan it with its row, read it under the microscope, or leave it out.",
    ),
    "unjudged": ("{slide} was not judged whole.", "Scan it again, read it all, or say that it is no node's H&E."),
    "lost": ("The result of {slide} is missing or cannot be read.", "Restore it, scan it again, or leave it out."),
    "empty": ("The case has no slide left.", "Give it its slides, or close it."),
    "no_node": ("No slide is a node's H&E.", "Add the H&E, or correct the slides' stains and counts."),
    "stain_alone": ("{slide} is an immunostain of a node that has no H&E.", "Add the H&E, or correct its place."),
    "tumour_outside_node": ("{slide} has tumour outside any node.", "Count that tissue as a node, or reject it."),
    "node_count": (
        "The stage depends on how many nodes on {slide} have tumour.",
        "Confirm its nodes, or give `nodes` in the table.",
    ),
    "close_lesions": (
        "Lesions on {slide} lie so close that, as one deposit, they would raise the stage.",
        "Draw round them, or say that they are separate.",
    ),
}
_FROM_OUTSIDE = {
    "marked_elsewhere": ("Tumour was confirmed on {slide} in another case.", "Mark it here, or read the slide."),
    "marked_earlier": ("Tumour was confirmed on an earlier file of {slide}.", "Mark it again, or read the slide."),
    "stray": ("{slide} has no case, and bears this case's number.", "Assign it to its case, or leave it out."),
    "misnamed": ("{slide} bears the number of case {detail}, and is in another.", "Move it, or confirm its case."),
    "twin": ("{slide} is the same file as {detail}.", "Leave out the wrong one, and scan its glass again."),
    "patients": ("The DICOM files of {detail} name different patients.", "Move the wrong slide, or leave it out."),
    "renamed": ("{slide} came as case {detail}, which has been renamed.", "Move it, or confirm its case."),
    "unreadable_table": ("The table of cases cannot be read. {detail}", "Correct it, and save it again."),
    "bad_row": ("A row of the table of cases was refused. {detail}", "Correct the row."),
    "refused_row": ("{slide} has no case, since its row was refused.", "Correct the row, or assign the slide."),
    "ambiguous": (
        "The table does not say which row is that of {slide}.",
        "Keep one row for each slide, with enough of its path to tell namesakes apart.",
    ),
    "namesake": (
        "{slide} has no case, and fits a row whose slide has come already.",
        "Give it a row of its own, assign it as a rescan, or leave it out.",
    ),
    "disputed": (
        "{slide} is now said to be in case {detail}.",
        "Move it, or confirm its case. A command that names its file moves it.",
    ),
}
_WORDS = _FROM_ITS_SLIDES | _FROM_OUTSIDE


class Hold(Frozen):
    """A doubt, and the slide that it is about, which may be of another case or of none."""

    code: str
    slide: str | None = None
    detail: str | None = None

    @property
    def is_from_outside(self) -> bool:
        """Whether it comes from something other than the case's own slides, so that a person may settle it."""
        return self.code in _FROM_OUTSIDE

    @property
    def cause(self) -> str:
        """What is in doubt."""
        cause, _ = _WORDS[self.code]
        return cause.format(slide=self.slide, detail=self.detail)

    @property
    def remedy(self) -> str:
        """What clears it."""
        _, remedy = _WORDS[self.code]
        return remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"
