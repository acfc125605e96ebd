"""What a sign-off puts in the outbox."""

import json
from collections.abc import Collection

from sentinode.cases.ledger.books import Books
from sentinode.cases.reviewed_case import CaseReview
from sentinode.cases.sending import fhir
from sentinode.cases.sending.drawing import drawing_of
from sentinode.cases.sending.outbox import Outbox, Receiver
from sentinode.slides.reading.pacs.server import is_on_pacs


def queue_sign_off(books: Books, case: CaseReview, receivers: Collection[Receiver]) -> None:
    """`case` has just been signed. The LIS gets its report, and the PACS the annotations of each slide that it has."""
    outbox = Outbox(books.connection)
    if "LIS" in receivers and case.key.case is not None:
        assert case.signed is not None
        outbox.drop_misnumbered(case.key.id)
        # Each number has its own, since a LIS may refuse for ever the one that was a slip.
        for number, resources in fhir.reports(books, case.entries).items():
            outbox.add("LIS", case.key.id, number, json.dumps(fhir.transaction(case.signed, resources)))
    for slide in case.slides:
        is_wanted = slide.result.is_viewable and slide.role != "left_out" and is_on_pacs(slide.summary.source)
        if "PACS" in receivers and is_wanted:
            drawing = drawing_of(case, slide, books.log.of_slide(slide.name, outside=case.key.id))
            if drawing is not None:
                outbox.add("PACS", case.key.id, slide.label, drawing.model_dump_json())
