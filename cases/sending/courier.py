"""Emptying the outbox. A parcel leaves it only once its receiver has said yes, so it may be sent twice."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from sentinode.cases.casebook import PATIENT_WAIT_S, Casebook
from sentinode.cases.names import CaseKey
from sentinode.cases.sending import fhir
from sentinode.cases.sending.drawing import Drawing
from sentinode.cases.sending.outbox import Outbox, Parcel, Receiver
from sentinode.causes import FileError, cause_of
from sentinode.errors import SentinodeError, UnavailableError
from sentinode.slides.reading.pacs.server import locate
from sentinode.system.atomic import locked
from sentinode.system.remote import TIMEOUT_S, Remote, why_failed

#: Sends a parcel's body, or raises.
Send = Callable[[str], None]

_LOOK_EVERY_S = 1.0
_LONGEST_PAUSE_S = 60.0


def to_lis(lis: Remote) -> Send:
    """Posts a report's transaction to the address."""
    session = lis.session()
    headers = {"Content-Type": fhir.MEDIA_TYPE, "Accept": fhir.MEDIA_TYPE}

    def send(body: str) -> None:
        try:
            reply = session.post(lis.url, body.encode(), params=lis.query, headers=headers, timeout=TIMEOUT_S)
        except OSError as error:
            raise UnavailableError(f"The LIS {why_failed(error)}.") from None
        if not 200 <= reply.status_code < 300:
            raise UnavailableError(f"The LIS answered with status {reply.status_code}.")

    return send


def to_pacs(body: str) -> None:
    """Stores a slide's annotations on the server that has the slide."""
    # highdicom takes a second to import.
    from sentinode.cases.sending.dicom import annotations
    from sentinode.slides.reading.pacs.frames import open_series

    drawing = Drawing.model_validate_json(body)
    try:
        pacs, _, _ = locate(drawing.source)
        with ExitStack() as resources:
            image = open_series(Path(drawing.source), resources).dicom_header
        assert image is not None
        pacs.store(annotations(drawing, image))
    except FileError as error:
        detail = error.cause.values["detail"] if error.cause.code == "pacs_failed" else None
        raise UnavailableError(f"The PACS {detail}." if detail else f"The slide {error.cause.for_page()}") from None


class Courier:
    """Sends to one receiver. Parcels of one name go in their order, and one that is refused holds up no other name."""

    def __init__(self, casebook: Casebook, receiver: Receiver, send: Send) -> None:
        self._casebook = casebook
        self._receiver = receiver
        self._send = send
        #: For each parcel that has failed, by its number: when it is due again, and after how long a pause.
        self._retries: dict[int, tuple[float, float]] = {}

    def keep_delivering(self, stopping: threading.Event) -> None:
        """Until `stopping` is set. If the ledger is out of reach, the worklist says so already."""
        while not stopping.is_set():
            with suppress(SentinodeError, OSError):
                self.deliver()
            stopping.wait(_LOOK_EVERY_S)

    def deliver(self) -> None:
        """Try each parcel that is due, once."""
        if not self._waiting():
            return
        folder = self._casebook.folder
        # Two workstations that sent at once could let a report overtake its amendment.
        with locked(folder / f".outbox-{self._receiver}.lock", folder):
            held_up = set()
            for parcel in self._waiting():
                due, _ = self._retries.get(parcel.number, (0, 0))
                name = CaseKey(parcel.name).id
                if name in held_up or due > time.monotonic() or not self._was_taken(parcel):
                    held_up.add(name)

    def _waiting(self) -> list[Parcel]:
        return [parcel for parcel in waiting_parcels(self._casebook) if parcel.receiver == self._receiver]

    def _was_taken(self, parcel: Parcel) -> bool:
        with self._casebook.reading(PATIENT_WAIT_S) as books:
            body = Outbox(books.connection).body_of(parcel)
        _, pause_s = self._retries.pop(parcel.number, (0, _LOOK_EVERY_S / 2))
        try:
            if body is not None:
                self._send_once(body)
        except Exception as error:  # noqa: BLE001 - whatever is wrong with one parcel, the others must go
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            self._retries[parcel.number] = (time.monotonic() + pause_s, pause_s)
            problem = cause_of(error).for_page()
            if problem != parcel.problem:
                with self._casebook.changing(PATIENT_WAIT_S) as books:
                    Outbox(books.connection).note_problem(parcel, problem)
            return False
        with self._casebook.changing(PATIENT_WAIT_S) as books:
            Outbox(books.connection).remove(parcel)
        return True

    def _send_once(self, body: str) -> None:
        """Receipts lie outside the ledger, whose backup could bring back a report that has since been amended."""
        receipts = self._casebook.folder / f".sent-{self._receiver}"
        receipt = f"{hashlib.sha256(body.encode()).hexdigest()[:32]}\n".encode()
        with receipts.open("a+b") as file:
            file.seek(0)
            if receipt not in file.read():
                self._send(body)
                file.write(receipt)


def waiting_parcels(casebook: Casebook) -> list[Parcel]:
    """All that has not been sent, oldest first."""
    with casebook.reading() as books:
        return Outbox(books.connection).waiting()


def what_is_stuck(casebook: Casebook) -> Mapping[tuple[Receiver, str], list[str]]:
    """The names of the cases and slides that could not be sent, by their receiver and the reason."""
    stuck: dict[tuple[Receiver, str], list[str]] = {}
    for parcel in waiting_parcels(casebook):
        is_served = parcel.receiver in casebook.receivers
        problem = parcel.problem if is_served else "The workstation was started without its address."
        if problem is not None:
            stuck.setdefault((parcel.receiver, problem), []).append(parcel.name)
    return stuck
