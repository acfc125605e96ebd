"""A sign-off as a FHIR R4 transaction: a DiagnosticReport, and its observations.

Each is PUT under an id that follows from its case's number. So a server keeps one report for each number, whether it is
sent twice, amended, or signed again after the ledger was restored.
"""

import uuid
from collections.abc import Iterable, Sequence
from typing import Any

from sentinode import NOTICE
from sentinode.cases.entries import Entry, SignOff
from sentinode.cases.ledger.books import Books
from sentinode.cases.ledger.database import counter
from sentinode.cases.names import CaseKey

MEDIA_TYPE = "application/fhir+json"
_Resource = dict[str, Any]

_HL7 = "http://terminology.hl7.org/CodeSystem"
_ACCESSION = {"coding": [{"system": f"{_HL7}/v2-0203", "code": "ACSN"}]}
_SURGICAL_PATHOLOGY = {"coding": [{"system": f"{_HL7}/v2-0074", "code": "SP"}]}
_LABORATORY = {"coding": [{"system": f"{_HL7}/observation-category", "code": "laboratory"}]}
_SYNOPTIC_REPORT = ("60568-3", "Synoptic report on the regional lymph nodes")
_CATEGORY = ("21900-6", "Pathological N category")
_NODES_EXAMINED = ("21894-1", "Regional lymph nodes examined")
_NODES_POSITIVE = ("21893-3", "Regional lymph nodes positive")


def reports(books: Books, entries: Sequence[Entry], *, is_closed: bool = False) -> dict[str, list[_Resource]]:
    """By case number, the newest first: a case's last sign-off, and the withdrawal of those under former numbers.

    Of a case that `is_closed`, all are withdrawn.
    """
    by_number = _by_number(entries)
    ledger_id = counter(books.connection, "id")
    found: dict[str, list[_Resource]] = {}
    for case_id, signed in sorted(by_number.items(), key=lambda each: -each[1][-1].number):
        status = "entered-in-error" if found or is_closed else "amended" if len(signed) > 1 else "final"
        # A case that has since signed under a former number has put its own report there.
        if not found or case_id not in _by_number(entry for _, entry in books.log.of_case(case_id)):
            found[str(signed[-1].case)] = _resources(signed, status, f"{ledger_id} {case_id}")
    return found


def _by_number(entries: Iterable[Entry]) -> dict[str, list[Entry]]:
    sign_offs: dict[str, list[Entry]] = {}
    for entry in entries:
        if entry.sign_off is not None and entry.case is not None:
            sign_offs.setdefault(CaseKey(entry.case).id, []).append(entry)
    return sign_offs


def transaction(latest: Entry, resources: Sequence[_Resource]) -> _Resource:
    """What is sent because of the `latest` sign-off, or of a case's closing."""
    return {
        "resourceType": "Bundle",
        "identifier": {"system": "urn:ietf:rfc:3986", "value": f"urn:uuid:{_id(latest.key, resources[0]['id'])}"},
        "type": "transaction",
        "timestamp": latest.at,
        "entry": [
            {"fullUrl": f"urn:uuid:{each['id']}", "resource": each, "request": {"method": "PUT", "url": _path(each)}}
            for each in resources
        ],
    }


def _resources(signed: Sequence[Entry], status: str, owner: str) -> list[_Resource]:
    """The report and the observations for the last of one case's sign-offs."""
    entry = signed[-1]
    assert entry.sign_off is not None
    accession = {"type": _ACCESSION, "value": entry.case}
    signer: _Resource = {"display": entry.signature}
    if entry.account is not None:
        signer["identifier"] = {"value": entry.account}
    shared = {"status": status, "specimen": {"identifier": accession}, "issued": entry.at, "performer": [signer]}
    observations = [
        {"resourceType": "Observation", "id": _id(owner, code[0]), "category": [_LABORATORY], "code": _loinc(*code)}
        | shared
        | value
        for code, value in _values(entry.sign_off).items()
    ]
    report = {
        "resourceType": "DiagnosticReport",
        "id": _id(owner, "DiagnosticReport"),
        "identifier": [accession],
        "status": status,
        "category": [_SURGICAL_PATHOLOGY],
        "code": _loinc(*_SYNOPTIC_REPORT),
        "issued": entry.at,
        "resultsInterpreter": [signer],
        "specimen": [{"identifier": accession}],
        "result": [{"reference": _path(each)} for each in observations],
        "conclusion": _conclusion(signed, status),
    }
    return [report, *observations]


def _values(sign_off: SignOff) -> dict[tuple[str, str], _Resource]:
    category: _Resource = {"valueCodeableConcept": {"text": sign_off.category}}
    block = sign_off.synoptic
    if block is None:
        return {_CATEGORY: category}
    category["component"] = [{"code": {"text": name}, "valueString": answer} for name, answer in block.lines]
    tally = block.tally
    positive: _Resource = {"valueInteger": tally.positive}
    if block.statement.tally is None and block.category != block.found_category:
        # A program must not read "0 positive" beside the signer's pN1a,
        positive = {"dataAbsentReason": {"text": "The signer set the category, and gave no counts."}}
    elif sign_off.holds:
        # nor of a case that was not all judged.
        positive = {"valueQuantity": {"value": tally.positive, "comparator": ">="}}
    return {_CATEGORY: category, _NODES_EXAMINED: {"valueInteger": tally.examined}, _NODES_POSITIVE: positive}


def _conclusion(signed: Sequence[Entry], status: str) -> str:
    entry = signed[-1]
    sign_off = entry.sign_off
    assert sign_off is not None
    if status == "entered-in-error":
        return "Withdrawn. This report was signed under the wrong case number."
    lines = []
    if status == "amended":
        before = signed[-2]
        assert before.sign_off is not None
        lines.append(f"Amended report. It replaces that of {before.at}, which gave {before.sign_off.category}.")
    block = sign_off.synoptic
    lines.append(sign_off.category if block is None else block.as_text(sign_off.category))
    lines += [f"Signed while in doubt: {hold.cause}" for hold in sign_off.holds]
    return "\n".join(filter(None, [*lines, entry.text, NOTICE]))


def _loinc(code: str, text: str) -> _Resource:
    return {"coding": [{"system": "http://loinc.org", "code": code}], "text": text}


def _id(owner: str, kind: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{owner} {kind}"))


def _path(resource: _Resource) -> str:
    return f"{resource['resourceType']}/{resource['id']}"
