import pytest

from support.browser import chromium, find_chromium
from support.services import unavailable


# Playwright keeps an event loop running in this thread, which must not outlast these tests.
@pytest.fixture(scope="module")
def browser(pytestconfig):
    if pytestconfig.getoption("quick"):  # Playwright does not survive a skip in the middle of its start
        pytest.skip("not quick")
    if not find_chromium():
        unavailable("Chromium is not installed; run scripts/services.d/page")
    with chromium() as browser:
        yield browser


def is_own(request, address, blocked):
    folder = address.partition("#")[0].rpartition("/")[0]
    is_style = blocked and request.url == f"{folder}/report-files/style.css"
    return is_style or (request.is_navigation_request() and request.url.startswith(f"{folder}/"))


@pytest.fixture
def visit(browser):
    """Opens a file or an address. The page may raise no error, and fetch nothing from elsewhere."""
    contexts, trouble = [], []

    def visit(where, *, blocked=False, **options):
        address = where if isinstance(where, str) else where.as_uri()
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", trouble.append)
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        # Where scripts are blocked, it asks for the style sheet beside it.
        page.on("request", lambda request: is_own(request, address, blocked) or trouble.append(request.url))
        if not blocked:
            page.on("console", lambda message: trouble.append(message.text))
        page.goto(address)
        if not blocked:
            page.wait_for_selector("[aria-busy]", state="detached")
        return page

    yield visit
    for context in contexts:
        context.close()
    assert trouble == []
