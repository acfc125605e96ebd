"""Whatever becomes of a request or its reply, and whatever a colleague does, the page says what the ledger holds."""

import pytest
from playwright.sync_api import expect

from tests.made_review import decide, line_of
from tests.review.browser.driving import Served, answer, drag, press, settle, visit

pytestmark = pytest.mark.slow

CASE, FIRST, SECOND = "patient_001", "patient_001_node_0", "patient_001_node_1"


@pytest.fixture
def server(page, results):
    with Served(results) as served:
        visit(page, served, f"case={CASE}&view=viewer")
        settle(page)
        yield served


def decisions(server):
    return [entry.kind for entry in server.workstation.entries() if entry.is_decision]


def expect_the_ledger(page, server):
    case = server.workstation.case(CASE)
    slide = case.slide(page.locator(".summary h2").inner_text())
    for state in ("undecided", "accepted", "joined", "rejected", "dismissed"):
        expect(page.locator(f".card.{state}")).to_have_count(sum(each.state == state for each in slide.findings))
    expect(page.locator("#conclusion")).to_contain_text(case.reviewed.text)
    expect(page.locator(".signature")).to_have_count(int(case.state == "signed"))


def mark(page):
    press(page, "t")
    drag(page, (-60, -40), (60, -40), (60, 40), (-60, 40))


def type_in(key, text):
    def act(page):
        press(page, key)
        answer(page, text)

    return act


def sign(page):
    press(page, "s")
    expect(page.locator(".block")).to_be_visible()
    for box in page.get_by_label("Sign all the same").all():
        box.check()
    page.get_by_role("button", name="Sign as A").click()


STEPS = [
    ("reject", lambda page: press(page, "r")),
    ("measure", type_in("e", "2.4")),
    ("mark", mark),
    ("note", type_in("n", "Near the capsule.")),
    ("finish", lambda page: press(page, "x")),
    ("sign_off", sign),
    ("undo", lambda page: page.get_by_role("button", name="Reopen").dblclick()),
]


@pytest.mark.parametrize("fault", ["lost request", "lost reply", "late request", "late reply"])
def test_each_step_is_saved_once_and_shown_only_then(page, server, fault):
    for done, (kind, act) in enumerate(STEPS):
        if kind == "finish":
            page.locator(".slide").last.click()
        server.spoil(fault)
        act(page)
        if "reply" in fault:
            # The page finds it in the ledger for itself.
            expect(page.locator("dialog")).to_have_count(0)
            page.wait_for_selector(".decision:not([aria-busy=true])")
            assert len(decisions(server)) == done + 1
        else:
            expect(page.locator(".unconfirmed")).to_be_visible()
            assert len(decisions(server)) == done
            expect_the_ledger(page, server)
            if kind == "mark":
                page.reload()
                expect(page.locator(".unconfirmed")).to_contain_text("marked tumour")
        server.mend()
        expect(page.locator(".alert")).to_have_count(0)
        settle(page)
        assert decisions(server) == [each for each, _ in STEPS[: done + 1]]
        expect_the_ledger(page, server)


def test_a_colleague_can_come_between_any_step_and_its_saving(page, server):
    def overtake(act, *colleagues, **more):
        server.spoil("late request")
        act(page)
        page.wait_for_selector(".decision[aria-busy=true]")
        entry = decide(server.workstation, *colleagues, reviewer="B", **more)
        server.mend()
        expect(page.locator(".unsaved")).to_contain_text("Not saved")
        assert server.workstation.entries()[-1] == entry
        expect_the_ledger(page, server)
        return entry

    def try_again_and_discard():
        with page.expect_response("**/api/decisions"):
            page.get_by_role("button", name="Try again").click()
        page.get_by_role("button", name="Discard").click()

    overtake(lambda page: press(page, "r"), "accept", FIRST, "Lesion 1")
    try_again_and_discard()
    overtake(type_in("e", "1.5"), "measure", FIRST, "Lesion 2", diameter_mm=0.1)
    try_again_and_discard()
    overtake(lambda page: press(page, "x"), "mark", FIRST, points=line_of(0.1))
    try_again_and_discard()
    overtake(sign, "reject", FIRST, "Lesion 1")
    assert decisions(server) == ["accept", "measure", "mark", "reject"]
    sign(page)
    expect(page.locator(".alert")).to_have_count(0)
    page.get_by_role("button", name="Reopen").click()
    expect(page.locator(".signature")).to_have_count(0)

    # What was drawn is kept until the case is open again.
    overtake(mark, "sign_off", FIRST)
    page.get_by_role("button", name="Reopen").click()
    expect(page.locator(".signature")).to_have_count(0)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator(".alert")).to_have_count(0)
    expect(page.locator(".card.marked")).to_have_count(2)
    expect_the_ledger(page, server)


def test_a_rejection_that_was_given_up_cannot_land_on_a_later_acceptance(page, server):
    server.spoil("late request")
    press(page, "r")
    page.get_by_role("button", name="Stop trying").click()
    decide(server.workstation, "accept", FIRST, "Lesion 1")
    with page.expect_response("**/api/decisions"):
        server.mend()
    assert decisions(server) == ["accept"]
    expect_the_ledger(page, server)
    expect(page.locator(".alert")).to_have_count(0)


def test_an_outage_is_shown_for_as_long_as_it_lasts(page, server):
    server.spoil("lost request", "/api")
    page.keyboard.press("f")
    expect(page.locator(".alert")).to_contain_text("may be out of date")
    expect(page.locator(".viewer").first).to_have_attribute("aria-busy", "true")
    server.mend()
    expect(page.locator(".alert")).to_have_count(0)
    settle(page)
    expect(page.locator(".tissue .leaflet-tile:empty")).to_have_count(0)
    expect(page.locator(".message").first).to_be_hidden()


def start_to_sign(page):
    press(page, "s")
    expect(page.locator(".block")).to_contain_text("Category")


def close_the_form(page):
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)


def test_a_form_that_was_closed_gives_way_to_a_later_sign_off_and_says_when_its_override_lapses(page, server):
    start_to_sign(page)
    close_the_form(page)
    statement = {"treatment": "effect", "category": "pN3c", "reason": "Supraclavicular."}
    decide(server.workstation, "sign_off", FIRST, reviewer="B", statement=statement, text="Phoned.")
    page.get_by_role("button", name="Reopen").click()
    expect(page.locator(".signature")).to_have_count(0)
    start_to_sign(page)
    expect(page.locator(".block strong")).to_have_text("ypN3c")
    page.get_by_label("Why", exact=True).fill("Two of them.")
    close_the_form(page)
    type_in("e", "2.4")(page)
    expect(page.locator("#conclusion")).to_have_text("ypN1a")
    for _ in range(2):
        start_to_sign(page)
        expect(page.locator(".block strong")).to_have_text("ypN1a")
        expect(page.get_by_label("Two of them.")).to_be_visible()
        close_the_form(page)


def test_a_form_that_was_closed_keeps_only_what_was_entered_in_it(page, server):
    signed = decide(server.workstation, "sign_off", FIRST, statement={"treatment": "none"}, text="Phoned.")
    expect(page.locator(".signature")).to_be_visible()
    decide(server.workstation, "undo", FIRST, undoes=signed.number)
    expect(page.locator(".signature")).to_have_count(0)
    start_to_sign(page)
    page.get_by_label("Left").check()
    close_the_form(page)
    decide(server.workstation, "accept", FIRST, "Lesion 1", reviewer="B")
    decide(server.workstation, "wait", FIRST, reviewer="B", statement={"treatment": "effect"})
    expect(page.locator("#conclusion")).to_contain_text("ypN")
    start_to_sign(page)
    expect(page.get_by_label("Left")).to_be_checked()
    expect(page.get_by_label("effect present")).to_be_checked()
    expect(page.locator("dialog textarea")).to_have_value("")


def test_waiting_for_an_immunostain_keeps_the_form_through_a_reload(page, server):
    start_to_sign(page)
    page.get_by_label("Present, over 2 mm").check()
    page.get_by_label("Sentinel nodes").fill("90")
    page.get_by_role("button", name="Wait for an immunostain").click()
    expect(page.locator(".block")).to_contain_text("more sentinel nodes")
    page.get_by_role("button", name="All", exact=True).click()
    page.get_by_role("button", name="Wait for an immunostain").click()
    page.get_by_role("button", name="Wait", exact=True).click()
    expect(page.locator(".notice[data-state=waiting]")).to_be_visible()
    page.reload()
    start_to_sign(page)
    expect(page.get_by_label("Present, over 2 mm")).to_be_checked()
