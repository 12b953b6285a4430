"""The app that the tests in Chromium run, and their steps."""

import pytest

expect = pytest.importorskip("playwright.sync_api").expect

APP = """
    @actor(middleware=[FairShare("{tenant}"), RateLimited(1, 3600, "crm")])
    def sync(tenant, n):
        note("synced", tenant=tenant, n=n)

    @actor(middleware=[WithoutOverlapping("door", on_blocked="wait"), Timeout(100)])
    def enter(n):
        with running(n=n):
            wait_for_gate("door")

    @actor(max_retries=0)
    def charge(order):
        if not os.path.exists("gate-bank"):
            raise (KeyError if order == 0 else ValueError)(f"<b>order</b> {order}")
        note("charged", order=order)
"""


def click(page, name, within="body"):
    scope = page.locator(within)
    scope.get_by_role("link", name=name, exact=True).or_(
        scope.get_by_role("button", name=name, exact=True)
    ).first.click()


def shows(page, text, within="main"):
    expect(page.locator(within)).to_contain_text(text, use_inner_text=True)
