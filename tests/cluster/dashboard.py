"""Drives the dashboard of a cluster that dashboard.rs has set up: dashboard.py SCENE URL."""

import os
import re
import sys
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

SCENE, URL = sys.argv[1:]
HOSTILE = os.environ["HOSTILE"]
PATIENCE = 90_000


def shows(page, *texts):
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)
    assert page.locator("main img, main script").count() == 0


def snap(page, name):
    if folder := os.environ.get("SPARKYARD_SCREENSHOTS"):
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{SCENE}-{name}-{scheme}.png"))


def visit(page, address, *texts):
    page.goto(f"{URL}/#/{address}")
    shows(page, *texts)
    snap(page, re.sub(r"\W+", "-", address))


def row(page, name):
    link = page.get_by_role("link", name=name, exact=True)
    return page.locator("section tbody tr").filter(has=link)


def answer(page, button, text=None):
    page.get_by_role("button", name=button, exact=True).click()
    if text is not None:
        page.locator("dialog input").fill(text)
    page.locator("dialog button").last.click()


def empty(page):
    page.goto(f"{URL}/cluster")
    shows(page, "0 of 8 cores", "Nothing is held up")
    visit(page, "queues", "adhoc")
    visit(page, "apps", "No applications yet")
    visit(page, "apps/none", 'There is no application "none"')
    visit(page, "nodes", "2 nodes", "4 free")
    visit(page, "usage", "Nothing has run yet")
    visit(page, "policy", "In force", HOSTILE)
    visit(page, "queues?partition=gpu", "0 of 0 cores")

    def background():
        return page.evaluate("() => getComputedStyle(document.body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    dark = background()
    page.get_by_role("button", name="Theme").click()
    page.reload()
    shows(page, "0 of 0 cores")
    assert background() == light != dark


def busy(page):
    visit(page, "queues", "7 of 8 cores", "latest change is not in force")
    expect(row(page, "adhoc")).to_contain_text("4 of 2, max 42 borrowed2 waiting")
    expect(row(page, "ml")).to_contain_text("1 of 31 held")
    gauge = row(page, "adhoc").locator(".bar").first
    width = gauge.bounding_box()["width"]
    for kind, cores in {"used": 2, "borrowed": 2, "waiting": 2, "maximum": 4}.items():
        share = gauge.locator(f".{kind}").bounding_box()["width"] / width
        assert abs(share - cores / 8) < 0.01, (kind, share)
    page.get_by_role("button", name="Queues in root.prod").click()
    expect(row(page, "etl")).to_have_count(0)
    visit(page, "queues?queue=root.adhoc", HOSTILE)
    expect(page.locator(".chart polygon.used")).to_have_count(2)

    visit(page, "nodes", "1 held")
    visit(page, "policy", "the ConfigMap does not exist", HOSTILE)
    visit(page, "usage?by=user", HOSTILE)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert '"\'=<img src=x onerror=alert(1)>""' in download.value.path().read_text()
    visit(page, "apps/train", f"cannot be pulled (ErrImagePull): {HOSTILE}")
    visit(page, "apps/explore", "2 executors wait", "maxCapacity", "explore-6", HOSTILE)
    visit(page, "apps", "QueueFull", "ErrImagePull")
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.locator("tbody tr")).to_have_count(1)

    # By keyboard alone, and through a live update.
    page.keyboard.press("2")
    expect(page.locator("tbody tr")).to_have_count(3)
    page.keyboard.press("/")
    page.keyboard.type("ORDERS")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.keyboard.press("Enter")
    with page.expect_response(re.compile("api/v1/apps")):
        pass
    page.keyboard.press("Enter")
    shows(page, "It runs with cpu 2", "orders-exec-1", "Sign in to act")
    expect(page.get_by_role("button", name="Kill")).to_be_disabled()

    answer(page, "Sign in", os.environ["OWNER"])
    answer(page, "Move", HOSTILE)
    expect(page.get_by_role("alert")).to_contain_text("<img src=x onerror")
    snap(page, "dialog")
    page.keyboard.press("Escape")
    answer(page, "Priority", "5")
    shows(page, "given priority 5")
    answer(page, "Move", "ml")
    shows(page, "moved to queue root.prod.ml")
    answer(page, "Kill")
    shows(page, "It was killed", "It has no pods any more")
    snap(page, "killed")

    page.route("**/api/v1/**", lambda route: route.abort())
    shows(page, "No answer from Sparkyard", "It was killed")
    page.unroute("**/api/v1/**")
    expect(page.locator("main")).not_to_contain_text("No answer")


def crowded(page):
    visit(page, "apps", "Sign in to see this cluster")
    answer(page, "Sign in", "wrong")
    expect(page.get_by_role("alert")).to_contain_text("does not accept this token")
    page.keyboard.press("Escape")
    answer(page, "Sign in", os.environ["STRANGER"])
    shows(page, "1–50 of 100", "in which you may list pods")
    expect(page.locator(".tabs a")).to_have_text(["Applications"])
    visit(page, "queues", "Not allowed", "sparkyard-viewer")
    page.get_by_role("button", name="Sign out").click()
    shows(page, "Sign in to see this cluster")

    # As an authenticating proxy would.
    page.set_extra_http_headers({"Authorization": f"Bearer {os.environ['VIEWER']}"})
    names = page.locator("a.lead")
    visit(page, "apps?page=1", "1–50 of 10,000")
    expect(names).to_have_count(50)
    page.get_by_role("link", name="Ran", exact=True).click()
    expect(page.locator("th[aria-sort=descending]")).to_have_text("Ran")
    page.get_by_role("link", name="Last").click()
    shows(page, "9,951–10,000 of 10,000")
    expect(names.last).to_have_text("job-0000")
    page.get_by_role("searchbox", name="Search").fill("job-12")
    shows(page, "1–50 of 100")
    page.get_by_role("link", name="Failed").click()
    expect(names).to_have_count(10)
    page.reload()
    expect(names.first).to_have_text("job-1293")
    page.go_back()
    shows(page, "1–50 of 100")
    visit(page, "apps?state=typo", "is not known; use one of")
    visit(page, "apps/uid-9999", "It succeeded")
    expect(page.locator("h1")).to_have_text(HOSTILE)
    expect(page).to_have_title(f"{HOSTILE} · Sparkyard")


def main():
    faults = []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    def on_request(request):
        if not request.url.removeprefix("blob:").startswith(URL):
            faults.append(f"loaded {request.url}")

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=os.environ["CHROMIUM"])
        page = browser.new_page(viewport={"width": 1440, "height": 860})
        page.set_default_timeout(PATIENCE)
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
        policy = page.goto(URL).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy, policy
        try:
            {"empty": empty, "busy": busy, "crowded": crowded}[SCENE](page)
        finally:
            assert not faults, faults


main()
