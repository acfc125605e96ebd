"""A sign-off as a FHIR R4 transaction: a DiagnosticReport, and its observations.

Each is PUT under an id that stays with its case. So a server that gets one twice keeps it once, and an amendment takes
the place of what it amends.
"""

import uuid
from collections.abc import Sequence
from typing import Any

from sentinode import NOTICE
from sentinode.cases.entries import Entry, SignOff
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


def report_bundle(entries: Sequence[Entry]) -> _Resource:
    """For the last sign-off among a case's entries. What was signed under another case's name is withdrawn."""
    sign_offs = [entry for entry in entries if entry.sign_off is not None and entry.case is not None]
    by_case: dict[str, list[Entry]] = {}
    for entry in sign_offs:
        by_case.setdefault(CaseKey(entry.case).id, []).append(entry)
    latest = sign_offs[-1]
    resources = []
    for signed in sorted(by_case.values(), key=lambda signed: -signed[-1].number):
        status = "amended" if len(signed) > 1 else "final"
        resources += _resources(signed, status if signed[-1] is latest else "entered-in-error")
    return {
        "resourceType": "Bundle",
        "identifier": {"system": "urn:ietf:rfc:3986", "value": f"urn:uuid:{_id(latest, 'Bundle')}"},
        "type": "transaction",
        "timestamp": latest.at,
        "entry": [
            {"fullUrl": f"urn:uuid:{each['id']}", "resource": each, "request": {"method": "PUT", "url": _path(each)}}
            for each in resources
        ],
    }


def _resources(signed: Sequence[Entry], status: str) -> list[_Resource]:
    """The report and the observations for the last of one case's sign-offs."""
    first, entry = signed[0], signed[-1]
    assert entry.sign_off is not None
    accession = {"type": _ACCESSION, "value": entry.case}
    signer: _Resource = {"display": entry.signature}
    if entry.account is not None:
        signer["identifier"] = {"value": entry.account}
    shared = {"status": status, "specimen": {"identifier": accession}, "issued": entry.at, "performer": [signer]}
    observations = [
        {"resourceType": "Observation", "id": _id(first, code[0]), "category": [_LABORATORY], "code": _loinc(*code)}
        | shared
        | value
        for code, value in _values(entry.sign_off).items()
    ]
    report = {
        "resourceType": "DiagnosticReport",
        "id": _id(first, "DiagnosticReport"),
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
    # A program must not read "0 positive" of a case that was not all judged.
    at_least = {"valueQuantity": {"value": tally.positive, "comparator": ">="}}
    return {
        _CATEGORY: category,
        _NODES_EXAMINED: {"valueInteger": tally.examined},
        _NODES_POSITIVE: at_least if sign_off.holds else {"valueInteger": tally.positive},
    }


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


def _id(entry: Entry, kind: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{entry.key} {kind}"))


def _path(resource: _Resource) -> str:
    return f"{resource['resourceType']}/{resource['id']}"
