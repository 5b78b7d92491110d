"""The page, in Chromium, on a real server."""

import re
import shutil
import signal

import pytest
from helpers import digits
from playwright.sync_api import expect, sync_playwright

from benchmarks.serving import running, saved_labels
from metadelta.system.locks import locked

CHROMIUM = shutil.which("chromium")
TOKEN = "a-token-for-this-test"
MARKUP = "x<img src=y onerror=alert(1)>"
DROP = """([name, bytes]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
        expect.set_options(timeout=30_000)
        yield browser.new_page()
        browser.close()


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="There is no chromium on PATH.")
def test_teaching_by_keyboard_and_dropping_a_photo(page, model, folder):
    def press(key, outcome):
        """Return the name of the photo that was on the screen."""
        name = photo.inner_text()
        page.keyboard.press(key)
        expect(status).to_have_text(outcome.format(name))
        return name

    def choice(number):
        return page.locator("#choices bdi").nth(number).inner_text()

    photo, status = page.locator("#question .photo figcaption"), page.get_by_role("status")
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url.removeprefix("blob:")))
    page.on("pageerror", lambda error: errors.append(error))
    with running(model, "--teach", folder, "--token", TOKEN) as server:
        url = str(server.client.base_url)
        page.goto(url)
        expect(page.locator("#sign-in")).to_be_visible()
        page.goto("about:blank")
        page.goto(f"{url}#token={TOKEN}")
        expect(page.locator("#progress")).to_have_text("0 labelled, 12 left")
        assert page.url == url

        labels, best = {}, choice(0)
        with locked(model):  # Nothing is confirmed, and keys do nothing, until the model is saved.
            labels[first := press("Enter", "Saving…")] = best
            press("2", "Saving…")
        expect(status).to_have_text(f"Saved {first} as {best}")
        second = choice(1)
        labels[press("2", f"Saved {{}} as {second}")] = second
        page.keyboard.type(MARKUP)
        labels[marked := press("Enter", f"Saved {{}} as {MARKUP}")] = MARKUP
        press("ArrowRight", "Skipped {}")
        page.keyboard.press("ArrowDown")
        wrong = press("Enter", f"Saved {{}} as {choice(1)}")
        press("ArrowLeft", "Undone")
        expect(photo).to_have_text(wrong)
        assert saved_labels(model, folder) == labels

        page.evaluate(DROP, [MARKUP, list((folder / marked).read_bytes())])
        card = page.locator("#results article")
        for part in ("h2", "figcaption", ".guess bdi", ".nearest b"):
            expect(card.locator(part).first).to_have_text(MARKUP)
        expect(card.locator("img[src^='blob:']")).to_have_count(5)
        assert not page.locator("img[onerror]").count()
        page.set_input_files("#files", [digits([0], [9])[0][0], model.parent / "c.yaml"])
        expect(page.locator("#results > .warning")).to_have_text(re.compile("c.yaml: .* format"))
        expect(card).to_have_count(2)

        page.set_viewport_size({"width": 320, "height": 640})
        for view in ("Try", "Teach"):
            page.get_by_role("button", name=view).click()
            assert page.evaluate("document.documentElement.scrollWidth") == 320
        assert not errors and all(request.startswith(url) for request in requests)

        expect(page.locator("#teach")).to_have_attribute("aria-busy", "false")
        server.process.send_signal(signal.SIGINT)
        server.process.wait(30)
        press("Enter", "")
        expect(page.get_by_role("alert")).to_have_text("The server does not answer.")
