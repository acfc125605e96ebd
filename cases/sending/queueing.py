"""What a sign-off puts in the outbox."""

import json
from collections.abc import Collection

from sentinode.cases.entries import Entry
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.database import counter, set_counter
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.sending import fhir
from sentinode.cases.sending.drawing import drawing_of
from sentinode.cases.sending.outbox import Outbox, Receiver
from sentinode.slides.reading.pacs.server import is_on_pacs


def queue_sign_off(books: Books, case: CaseReview, served: Collection[Receiver]) -> None:
    """`case` has just been signed. The LIS gets its report, and the PACS the annotations of each slide that it has."""
    assert case.signed is not None
    for receiver in served:
        set_counter(books.connection, f"queued for {receiver}", case.signed.number)
    if _is_owed(books, "LIS", case):
        _queue_reports(books, case, case.signed)
    if not _is_owed(books, "PACS", case):
        return
    for slide in case.slides:
        if slide.result.is_viewable and slide.role != "left_out" and is_on_pacs(slide.summary.source):
            drawing = drawing_of(case, slide, books.log.of_slide(slide.name, outside=case.key.id))
            if drawing is not None:
                Outbox(books.connection).add("PACS", case.key.id, slide.label, drawing.model_dump_json())


def queue_closing(books: Books, case: CaseReview, closing: Entry) -> None:
    """`case` has no slide left, and has just been closed. Any report of it that the LIS has is withdrawn."""
    if _is_owed(books, "LIS", case):
        _queue_reports(books, case, closing)


def _is_owed(books: Books, receiver: Receiver, case: CaseReview) -> bool:
    """One that may have had a sign-off of the case must hear of any change, even if it is not served today."""
    last_queued = counter(books.connection, f"queued for {receiver}", 0)
    return any(entry.kind == "sign_off" and entry.number <= last_queued for entry in case.entries)


def _queue_reports(books: Books, case: CaseReview, latest: Entry) -> None:
    outbox = Outbox(books.connection)
    outbox.drop_misnumbered(case.key.id)
    # Each number has its own, since a LIS may refuse for ever the one that was a slip.
    for number, resources in fhir.reports(books, case.entries, is_closed=latest.sign_off is None).items():
        outbox.add("LIS", case.key.id, number, json.dumps(fhir.transaction(latest, resources)))
