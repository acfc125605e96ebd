"""What a sign-off records of a case's slides, and how the case has changed since."""

from collections.abc import Iterator, Sequence

from sentinode.cases.entries import Entry, SignedSlide
from sentinode.cases.holds import Hold
from sentinode.cases.reviewed_slide import SlideReview
from sentinode.slides.results.lookup import identity


def as_signed(slide: SlideReview) -> SignedSlide:
    """The slide as a sign-off would record it now."""
    return SignedSlide(
        slide=slide.label,
        node=slide.summary.node,
        result_id=slide.result.result_id,
        model_sha256=slide.summary.model_sha256,
        content_sha256=slide.result.content.sha256 if slide.result.content else None,
        category=slide.summary.category or "none",
        largest_mm=slide.summary.largest_mm,
        role=slide.role,
        nodes=slide.place.nodes if slide.place else None,
    )


def changes_since(
    entry: Entry, case: str | None, slides: Sequence[SlideReview], doubts: Sequence[Hold]
) -> Iterator[str]:
    """Why a case is no longer as it was signed, by what the signer saw and not by how it would be staged today."""
    signed = entry.sign_off
    assert signed is not None
    if identity(entry.case) != identity(case):
        yield f"It was signed as {entry.case or 'a slide with no case'}."
    unmatched = list(signed.slides)
    for slide in slides:
        namesakes = [each for each in unmatched if each.slide == slide.label]
        if not namesakes:
            yield f"{slide.label} has been {'listed' if slide.is_awaited else 'added'}."
            continue
        then = min(namesakes, key=lambda each: _difference(slide, each) is not None)
        unmatched.remove(then)
        difference = _difference(slide, then)
        if any(each.number > entry.number for each in slide.standing):
            difference = f"{difference}, and has new decisions" if difference else "has new decisions"
        if difference:
            yield f"{slide.label} {difference}."
    yield from (f"{each.slide} is no longer in the case." for each in unmatched)
    yield from (hold.cause for hold in doubts if hold not in signed.holds)


def _difference(slide: SlideReview, then: SignedSlide) -> str | None:
    """A rescan of the same file changes nothing if all that it finds has been decided."""
    now = as_signed(slide)
    if now.role == "left_out":
        return None if then.role == "left_out" else "has been left out"
    if (now.role, now.nodes, identity(now.node)) != (then.role, then.nodes, identity(then.node)):
        return "has another place in the case"
    is_same_file = now.content_sha256 is not None and now.content_sha256 == then.content_sha256
    is_all_decided = is_same_file and slide.summary.status == "ok" and not slide.undecided
    is_same_result = now.result_id == then.result_id and (is_same_file or then.content_sha256 is None)
    if not (is_same_result or is_all_decided):
        return "has lost its result" if slide.result.is_lost else "has a new result"
    if (now.category, now.largest_mm) != (then.category, then.largest_mm):
        return "has a different largest deposit"
    return None
