"""Chromium and Firefox, driven through WebDriver."""

import os
import shutil

import pytest

# The browser's program and its driver's, each of which an environment variable may name.
_PROGRAMS = {
    "chromium": ("chromium", "chromedriver"),
    "firefox": ("firefox-esr", "geckodriver"),
}
BROWSERS = tuple(_PROGRAMS)
_WATCH = """() => {
  window.trouble = [];
  addEventListener("error", (event) => trouble.push(String(event.message)), true);
  addEventListener("unhandledrejection", (event) => trouble.push(String(event.reason)));
  addEventListener("securitypolicyviolation", (event) => trouble.push(event.blockedURI));
}"""


def start(name):
    from selenium import webdriver

    variables = [program.removesuffix("-esr").upper() for program in _PROGRAMS[name]]
    program, driver = map(
        lambda v, p: os.environ.get(v) or shutil.which(p), variables, _PROGRAMS[name]
    )
    if not (program and driver):
        needs = " and ".join(_PROGRAMS[name])
        pytest.skip(f"needs {needs} on the PATH, or their paths in {' and '.join(variables)}")
    if name == "chromium":
        options, kind, service = (
            webdriver.ChromeOptions(),
            webdriver.Chrome,
            webdriver.ChromeService,
        )
        options.add_argument("--no-sandbox")  # which it cannot make as root
    else:
        options, kind, service = (
            webdriver.FirefoxOptions(),
            webdriver.Firefox,
            webdriver.FirefoxService,
        )
    options.add_argument("--headless")
    options.binary_location, options.enable_bidi = program, True
    browser = kind(options, service(driver))
    browser.script.add_preload_script(function_declaration=_WATCH)
    return browser


class Page:
    """What a reader sees and does. Each action waits until the case that it asks for is drawn."""

    def __init__(self, browser):
        self.browser = browser
        self.resize(1100)

    def resize(self, width):
        context, size = self.browser.current_window_handle, {"width": width, "height": 800}
        self.browser.browsing_context.set_viewport(context=context, viewport=size)

    def open(self, address):
        """As a link from elsewhere does."""
        self.leave()
        self.browser.get(address)
        return self._settled()

    def leave(self):
        trouble = self.evaluate("window.trouble ?? []")
        self.browser.get("about:blank")
        assert trouble == []

    def evaluate(self, expression, *arguments):
        return self.browser.execute_script(f"return {expression}", *arguments)

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def wait_for_selector(self, selector):
        self._wait(lambda: self.all(selector))

    def wait_for_case(self, case):
        self._wait(lambda: self.inner_text("#title") == f"Case {case}")
        self._settled()

    def inner_text(self, selector):
        return self.texts(selector)[0]

    def texts(self, selector):
        script = "[...document.querySelectorAll(arguments[0])].map((node) => node.innerText)"
        return self.evaluate(script, selector)

    def click(self, selector):
        self.all(selector)[0].click()
        self._settled()

    def select_option(self, control, value):
        self.click(f'{control} [value="{value}"]')

    def fill(self, selector, text):
        self.evaluate("document.querySelector(arguments[0]).select()", selector)
        self.focus(selector)
        self.press("BACKSPACE", *text)

    def focus(self, selector):
        self.evaluate("document.querySelector(arguments[0]).focus()", selector)

    def press(self, *keys):
        """Letters, and keys by their names in Selenium, such as TAB."""
        from selenium.webdriver import ActionChains, Keys

        ActionChains(self.browser).send_keys(*(getattr(Keys, key, key) for key in keys)).perform()
        self._settled()

    def travel(self, steps):
        """Back, or forward."""
        self.browser.execute_async_script(
            "addEventListener('popstate', () => arguments[1](), {once: true});"
            "history.go(arguments[0])",
            steps,
        )
        self._settled()

    def _settled(self):
        self._wait(lambda: not self.all('[aria-busy="true"]') or self.evaluate("trouble.length"))
        assert self.evaluate("trouble") == []
        return self

    def _wait(self, condition):
        from selenium.webdriver.support.wait import WebDriverWait

        WebDriverWait(self.browser, 30, poll_frequency=0.02).until(lambda _: condition())
