"""What the page and the report both say of a case and its slides."""

from sentinode.cases.conclusion import category_name, slide_conclusion
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.cases.synoptic import Synoptic
from sentinode.formats.slide import size_text
from sentinode.wording import count

_NOT_COUNTED = {"left_out": "Left out", "repeated": "Scanned again"}
_ABSENT = "\N{EM DASH}"


def tone(verdict: str, category: str | None) -> str:
    """What colours a slide: its size class if it has a lesion, and else its verdict."""
    return category if verdict == "lesion" and category else verdict


def slide_result(slide: SlideReview) -> str:
    """Only a person's word makes it "No tumour"."""
    row = slide.summary
    if slide.role == "left_out" or (slide.role == "repeated" and not slide.tumour):
        return _NOT_COUNTED[slide.role]
    if row.verdict == "clear" and (slide.was_finished or slide.read_by):
        return "No tumour"
    return slide_conclusion(row)


def slide_proposal(slide: SlideReview) -> str:
    """What the model made of it."""
    return slide_conclusion(slide.as_proposed.summary)


def node_names(slide: SlideReview, case: CaseReview) -> list[str]:
    """The nodes that it shows."""
    on_slide = case.nodes.on_slide.get(slide.name)
    return list(dict.fromkeys(filter(None, on_slide.names))) if on_slide else []


def slide_remarks(slide: SlideReview, signer: str | None = None) -> list[str]:
    """What sets a slide apart from the others of its case. A report does not repeat the name of its `signer`."""
    remarks = []
    if slide.role == "left_out":
        remarks.append(f"Left out: {slide.member.left_out}")
    if slide.repeated_by is not None:
        remarks.append(f"{slide.repeated_by.label} stands for it.")
    if slide.role == "no_node":
        remarks.append("It shows no node.")
    listed = sum(each.finding.kind == "suspicious" and not each.is_earlier for each in slide.findings)
    if listed and (slide.result.spots_found or 0) > listed:
        remarks.append(f"The likeliest {listed} of {slide.result.spots_found:,} suspicious spots are listed.")
    for reader in dict.fromkeys(entry.reviewer for entry in slide.read_by):
        remarks.append("Read whole." if reader == signer else f"{reader} read the whole slide.")
    return remarks


def extent_of_review(slide: SlideReview) -> str:
    """How many of a slide's findings were seen, and how many only dismissed."""
    unseen = sum(each.was_dismissed_unseen for each in slide.findings)
    seen = sum(each.state != "undecided" for each in slide.findings if each.finding.kind != "marked") - unseen
    parts = [f"{count(seen, 'finding')} reviewed" if seen else "", f"{unseen} dismissed unseen" if unseen else ""]
    return ", ".join(filter(None, parts)) + "." if seen or unseen else ""


def current_block(case: CaseReview) -> Synoptic | None:
    """The block that was signed, while that stands; and else that of the findings."""
    block = case.synoptic(case.earlier_statement)
    signed = case.signed.sign_off if case.signed and case.state == "signed" else None
    if signed is None or block is None:
        return block
    # Release 0.2.0 signed a stage, and no block.
    return signed.synoptic or block.model_copy(update={"category": signed.conclusion})


def current_category(case: CaseReview) -> str:
    """That block's category, or the verdict of a slide that has no case."""
    block = current_block(case)
    return block.category if block else slide_result(case.slides[0])


def block_text(case: CaseReview) -> str | None:
    """The block, for pasting into a laboratory's own report."""
    block = current_block(case)
    draft = "" if case.state == "signed" else " (draft, not signed off)"
    return block.as_text(f"Regional lymph nodes, case {case.key.name}{draft}") if block else None


def comparison(case: CaseReview) -> list[tuple[str, str, str]]:
    """For a case that has changed since its sign-off: each item and slide, as it was signed and as it is now."""
    signed = case.signed.sign_off if case.signed and case.state == "changed" else None
    if signed is None:
        return []
    block = current_block(case)
    if signed.synoptic is not None and block is not None:
        rows = _side_by_side(signed.synoptic.lines, block.lines)
    else:
        rows = [("Conclusion", signed.conclusion, case.reviewed.text)]
    then = [(each.slide, _tumour_text(each.category, each.largest_mm)) for each in signed.slides]
    now = [(each.label, _tumour_text(each.summary.category, each.summary.largest_mm)) for each in case.slides]
    return rows + _side_by_side(then, now)


def _side_by_side(then: list[tuple[str, str]], now: list[tuple[str, str]]) -> list[tuple[str, str, str]]:
    signed, current = dict(then), dict(now)
    longer, shorter = sorted((signed, current), key=len, reverse=True)
    return [(name, signed.get(name, _ABSENT), current.get(name, _ABSENT)) for name in longer | shorter]


def _tumour_text(category: str | None, largest_mm: float | None) -> str:
    return f"{category_name(category)}, {size_text(largest_mm)}" if category and largest_mm else "No tumour recorded"
