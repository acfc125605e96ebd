"""Signing in with a real OpenID provider."""

import json
import time

import httpx
import pytest
from playwright.sync_api import expect

from sentinode.review.signing_in.accounts import OpenId
from sentinode.review.signing_in.provider import Provider
from sentinode.web.limits import Rejected
from tests.made_provider import PASSWORD, SECRET, Glewlwyd, needs_glewlwyd
from tests.made_review import Reviewing, action

pytestmark = [pytest.mark.slow, needs_glewlwyd]
SLIDE, LASTS_S = "patient_001_node_1", 5


@pytest.fixture
def provider(tmp_path):
    with Glewlwyd(tmp_path, LASTS_S) as running:
        yield running


@pytest.fixture
def server(provider, results):
    options = ("--oidc-issuer", provider.issuer, "--oidc-client", "sentinode")
    with Reviewing(results, *options, SENTINODE_OIDC_SECRET=SECRET, SENTINODE_TOKEN="for-programs") as running:
        provider.add_client("sentinode", f"{running.url}/auth/callback")
        yield running


def test_a_signer_signs_in_signs_out_and_loses_the_session_with_the_role(browser, provider, server, workstation):
    context = browser.new_context()
    context.set_default_timeout(60_000)
    page = context.new_page()

    def give_password():
        page.locator("#username").fill("sig")
        page.locator("#password").fill(PASSWORD)
        page.locator("#loginbut").click()
        page.get_by_role("button", name="Continue").click()

    page.goto(f"{server.url}/#case=patient_001")
    give_password()
    page.get_by_role("button", name="Sign off").click()
    page.get_by_label("Sign all the same").check()
    page.get_by_role("button", name="Sign as Signer Å").click()
    page.get_by_text("Signed off by Signer Å").first.wait_for()
    assert workstation.case("patient_001").signed.account
    assert "verified by sign-in" in server.get("/export/report.html", case="patient_001").text

    cookies = {"Cookie": "; ".join(f"{each['name']}={each['value']}" for each in context.cookies(server.url))}
    time.sleep(LASTS_S)
    assert server.get("/api/worklist", cookies).status_code == 200
    page.get_by_role("button", name="Signer Å, signer").click()
    page.locator("dialog").get_by_role("button", name="Sign out").click()
    page.wait_for_url(f"{provider.origin}/**")
    assert server.get("/api/worklist", cookies).status_code == 401

    # The provider's page is still asking it things, and a reply could set its cookie again.
    page.goto("about:blank")
    context.clear_cookies()
    page.goto(server.url)
    give_password()
    page.get_by_role("link", name="offset").wait_for()
    provider.take_roles_from("sig")
    expect(page.locator("dialog")).to_contain_text("Your sign-in has ended", timeout=60_000)
    context.close()
    lines = map(json.loads, (workstation.folder / "access.log").read_text().splitlines())
    events = [(line["event"], line.get("case")) for line in lines if line["name"] == "Signer Å"]
    assert events[:2] == [("signed in", None), ("opened", "patient_001")] and ("signed out", None) in events


def test_only_a_signer_signs_and_only_under_their_own_name(provider, server, workstation):
    def sign_in(user, browser=None):
        client = httpx.Client(base_url=server.url, timeout=60)
        callback = provider.come_back_from(client.get("/auth/sign-in").headers["location"], user)
        return client, (browser or client).get(callback).status_code

    def decide(client, kind, reviewer, **more):
        return client.post("/api/decisions", json=action(workstation, kind, SLIDE, reviewer=reviewer, **more))

    assert sign_in("por")[1] == 403
    assert sign_in("sig", httpx.Client())[1] == 401
    (reader, _), (signer, _) = sign_in("res"), sign_in("sig")
    program = httpx.Client(base_url=server.url, headers=server.headers)
    assert decide(reader, "read", "Reader B").status_code == 200
    assert "reader cannot sign" in decide(reader, "sign_off", "Reader B").json()["error"]
    assert decide(reader, "sign_off", "Signer Å").status_code == 403
    assert decide(program, "sign_off", "Signer Å", account="1").status_code == 403
    signed = decide(signer, "sign_off", "Signer Å").json()["number"]
    assert decide(reader, "undo", "Reader B", undoes=signed).status_code == 403
    assert program.get("/lis/case?case=patient_001").json()["state"] == "signed"


def test_a_token_for_another_client_is_refused(provider):
    redirect_uri = f"{provider.origin}/callback.html"
    provider.add_client("other", redirect_uri)
    tokens = provider.tokens_for("other", redirect_uri, "sig")
    assert Provider(OpenId(provider.issuer, "other")).grant_in(tokens, "n" * 20).person.may_sign
    for client, nonce, claim in (("sentinode", "n" * 20, "aud"), ("other", "another attempt's", "nonce")):
        with pytest.raises(Rejected, match=claim):
            Provider(OpenId(provider.issuer, client)).grant_in(tokens, nonce)
