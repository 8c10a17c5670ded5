"""Follows the file that `sparkyard dashboard` gives the browser, looks at the pages, and kills a job."""

import os
import sys

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)
with sync_playwright() as playwright:
    page = playwright.chromium.launch(executable_path=os.environ["CHROMIUM"]).new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(f"file://{sys.argv[1]}", wait_until="commit")
    expect(page.locator("header .user")).to_have_text("alice")
    for tab, words in [("Queues", "adhoc"), ("Nodes", "node-1"), ("Usage", "root.etl"), ("Applications", "report")]:
        page.locator("nav.tabs").get_by_role("link", name=tab).click()
        expect(page.locator("main")).to_contain_text(words)
    page.locator("a.lead", has_text="report").click()
    expect(page.locator("main")).to_contain_text("report-exec-1")
    page.get_by_role("button", name="Kill").click()
    page.locator("dialog").get_by_role("button", name="Kill").click()
    expect(page.locator("main")).to_contain_text('killed by user "alice"')
    assert not errors, errors
