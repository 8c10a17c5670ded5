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


def listed(page, *names):
    expect(page.locator("a.lead")).to_have_text(list(names))


def share(gauge, kind):
    return gauge.locator(f".{kind}").bounding_box()["width"] / gauge.bounding_box()["width"]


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
    for kind, cores in {"used": 2, "borrowed": 2, "waiting": 2, "maximum": 4}.items():
        assert abs(share(gauge, kind) - cores / 8) < 0.01, kind
    page.get_by_role("button", name="Queues in root.prod").click()
    expect(row(page, "etl")).to_have_count(0)
    visit(page, "queues?queue=root.prod", "Room is held for")
    expect(page.locator("aside tbody tr")).to_contain_text(["trainmei1 core", "held: 1 core"])
    expect(page.locator("aside")).to_contain_text("default:owner")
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
    expect(page.locator(".verdict")).to_contain_text("root.adhoc has 4 cores")
    expect(page.locator(".verdict")).not_to_contain_text(re.compile(r"cpu \d|\d[MG]i\b"))
    visit(page, "apps", "QueueFull", "ErrImagePull")
    page.get_by_role("link", name=HOSTILE).click()
    expect(page.locator("tbody tr")).to_have_count(1)

    filters_follow_the_address(page)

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
    shows(page, "It runs with 2 cores", "orders-exec-1", "Sign in to act")
    expect(page.get_by_role("button", name="Kill")).to_be_disabled()

    answer(page, "Sign in", os.environ["OWNER"])
    answer(page, "Move", HOSTILE)
    expect(page.get_by_role("alert")).to_contain_text("<img src=x onerror")
    snap(page, "dialog")
    page.keyboard.press("Escape")
    orders_can_be_called_off(page)
    for wrong, advice in [("1.5", "is a whole number"), ("99999999999", "is at most")]:
        answer(page, "Priority", wrong)
        expect(page.get_by_role("alert")).to_contain_text(f"A priority {advice}")
        page.keyboard.press("Escape")
    answer(page, "Priority", "5")
    shows(page, "given priority 5")
    page.get_by_role("button", name="Move").click()
    expect(page.locator(".suggestions button")).to_have_text(["root.prod.ml"])
    page.get_by_text("1 queue would not").click()
    expect(page.locator("dialog details")).to_contain_text(re.compile("root.adhoc.*maxCapacity"))
    snap(page, "move")
    page.get_by_role("button", name="root.prod.ml").click()
    page.locator("dialog button").last.click()
    shows(page, "moved to queue root.prod.ml")
    answer(page, "Kill")
    shows(page, "It was killed", "It has no pods any more")
    snap(page, "killed")

    outages_leave_the_frame(page)


def filters_follow_the_address(page):
    visit(page, "apps?state=RUNNING,ACCEPTED")
    visit(page, "apps")
    user = page.get_by_role("searchbox", name="user")
    user.fill("mei ")
    listed(page, "train")
    expect(user).to_be_focused()
    page.go_back()
    listed(page, "train", "explore", "orders")
    expect(user).to_have_value("")
    page.go_forward()
    listed(page, "train")
    expect(user).to_have_value("mei ")
    user.blur()


def orders_can_be_called_off(page):
    held_up = []
    page.route("**/orders", lambda route: held_up.append(route))
    with page.expect_request("**/orders"):
        answer(page, "Kill")
    with page.expect_event("requestfailed", lambda request: request.url.endswith("/orders")):
        page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("The order was called off")
    page.go_back()
    expect(page.locator("dialog")).to_be_hidden()
    held_up.pop().abort()
    page.unroute("**/orders")
    page.go_forward()


def outages_leave_the_frame(page):
    pulse, held_up = page.locator(".pulse"), []
    page.route("**/api/v1/**", lambda route: held_up.append(route))
    shows(page, "the server is slow to answer", "It was killed")
    expect(pulse).to_have_text("Stale")
    page.route("**/api/v1/**", lambda route: route.abort())
    for route in held_up:
        route.abort()
    shows(page, "the server cannot be reached", "It was killed")
    for step in (page.get_by_role("link", name="Nodes").click, page.reload):
        step()
        shows(page, "No answer from Sparkyard", "This page keeps trying")
        expect(page.locator(".tabs a")).to_have_count(5)
    snap(page, "outage")
    page.unroute("**/api/v1/**")
    shows(page, "2 nodes")
    expect(pulse).to_have_text("Live")


def strained(page):
    visit(page, "queues?queue=root.prod.etl", "It waits for room that its guarantee covers")
    expect(page.locator("tr", has_text="starved")).to_have_text([re.compile("^etl")])
    # All of ml's held room is above its guarantee, so the figure and the bar both count it as borrowed.
    expect(row(page, "ml")).to_contain_text("1 of 0.321.7 borrowed1 held")
    assert abs(share(row(page, "ml").locator(".bar").first, "borrowed") - 1.68 / 8) < 0.01
    # The jobs of the leaf that has become a parent stand below it, and not beside it.
    listed(page, "root", "adhoc", "(earlier jobs)", "small", "prod", "etl", "ml", "vision")
    expect(row(page, "adhoc")).to_contain_text("1 running")
    for parent in ("adhoc", "prod"):
        page.get_by_role("button", name=f"Queues in root.{parent}").click()
    listed(page, "root", "adhoc", "prod", "vision")
    expect(row(page, "prod")).to_contain_text("starved below")

    visit(page, "queues?partition=gpu", "1 GPUin use on nodes that take no more pods")
    assert share(row(page, "vision").locator(".bar").last, "used") == 1
    visit(page, "nodes", "Cordoned")
    cordoned = page.locator("tbody tr", has_text="gpu-1")
    expect(cordoned).to_contain_text("takes no pods")
    expect(cordoned).not_to_contain_text("free")
    page.get_by_role("link", name="CPU by free room").click()
    free = ["2 free", "1 free", "0 free", "0 free", "takes no pods"]
    expect(page.locator("td[data-title=CPU] .push")).to_have_text(free)

    names_and_links_are_shown(page)
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    for address, text in [
        ("apps?page=1", "explore"),
        ("apps/late", "late-1"),
        ("nodes?page=1", "gpu-1"),
        ("usage", "root.adhoc"),
        ("queues", "(earlier jobs)"),
    ]:
        visit(page, address, text)
        widths = "() => [...document.querySelectorAll('html, .scroll')].map(e => e.scrollWidth - e.clientWidth)"
        assert not any(page.evaluate(widths)), (address, page.evaluate(widths))
    page.get_by_role("link", name="etl", exact=True).click()
    expect(page.locator("aside h2", has_text="root.prod.etl")).to_be_in_viewport()
    snap(page, "tapped")


def names_and_links_are_shown(page):
    def as_written(route):
        body = route.fetch().json()
        links = {"ui": "https://spark.example.org/train", "logs": "javascript:alert(1)"}
        for app in body.get("items") or [body["app"]]:
            app.update(displayName="Daily_Sales Report", links=links)
        route.fulfill(json=body)

    page.route(re.compile("api/v1/apps"), as_written)
    visit(page, "apps?search=train")
    page.get_by_role("link", name="Daily_Sales Report").click()
    expect(page.locator("h1")).to_have_text("Daily_Sales Report")
    outside = page.locator("a[target=_blank]")
    expect(outside).to_have_text(["Spark UI"])
    expect(outside).to_have_attribute("href", "https://spark.example.org/train")
    expect(outside).to_have_attribute("rel", "noopener noreferrer")
    snap(page, "links")
    page.unroute_all(behavior="wait")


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

    # A queue's administrator also sees its jobs in the namespaces that are closed to them.
    visit(page, "apps")
    answer(page, "Sign in", os.environ["ADMIN"])
    shows(page, "1–50 of 10,000", "the queues that you administer")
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
            {"empty": empty, "busy": busy, "strained": strained, "crowded": crowded}[SCENE](page)
        finally:
            assert not faults, faults


main()
