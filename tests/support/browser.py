"""Real JupyterLab on loopback, in the system's Chromium. A request to any other place is aborted, and fails the test.

with jupyter_lab(tmp_path) as lab:
    lab.run("import rrlab; w = rrlab.explore(rrlab.example_capture()); w")
    lab.page.get_by_text("Block").click()
    lab.wait_for("w.block is not None")
    lab.screenshot("dark.png", theme="dark")
"""

import ast
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest

PATIENCE = 180  # seconds: a cold kernel compiles, perhaps on a busy machine

_KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"
_EVALUATE = f"""async (expression) => {{
    const request = {{ code: "", silent: true, user_expressions: {{ value: expression }} }};
    return (await {_KERNEL}.requestExecute(request).done).content.user_expressions.value;
}}"""
_RUN_CELL = """async (source) => {
    const notebook = jupyterapp.shell.currentWidget.content;
    notebook.model.sharedModel.addCell({ cell_type: "code", source, metadata: { trusted: true } });
    notebook.activeCellIndex = notebook.widgets.length - 1;
    const cell = notebook.activeCell;
    await jupyterapp.commands.execute("notebook:run-cell");
    return cell.model.outputs.toJSON();
}"""
_CLOSE_PANELS = """() => {
    const widgets = [...jupyterapp.shell.widgets("main")];
    for (const panel of widgets.filter((each) => !each.context)) panel.close();
    jupyterapp.shell.activateById(widgets.find((each) => each.context).id);
}"""
_SETTINGS = {  # all else is as JupyterLab comes
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
_open_browsers = []


def _chromium():
    """The browser's path. Without it or Playwright, a user's run skips and CI fails."""
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    try:
        import playwright  # noqa: F401
    except ImportError:
        give_up("browser tests need Playwright: pip install playwright")
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    return found or give_up("browser tests need chromium on the PATH")


@contextmanager
def _browser():
    """The one that is open, if any: Playwright cannot be started twice in a thread."""
    if _open_browsers:
        yield _open_browsers[0]
        return
    executable = _chromium()
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-background-networking"])
        _open_browsers.append(browser)
        try:
            yield browser
        finally:
            _open_browsers.pop().close()


@contextmanager
def browser_page(*allowed, size=(1280, 1400), **options):
    """A Playwright page that may load only addresses that start with one of `allowed`, such as a file's URI."""
    refused = []

    def refuse(route):
        refused.append(route.request.url)
        route.abort()

    viewport = {"width": size[0], "height": size[1]}
    with _browser() as browser, browser.new_context(viewport=viewport, **options) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.route(lambda url: not url.startswith((*allowed, "blob:", "data:")), refuse)
        yield context.new_page()
    assert refused == [], f"the page asked for {refused}"


class Lab:
    """An open notebook. `page` is Playwright's, and `errors` lists the exceptions that scripts left uncaught."""

    def __init__(self, page):
        self.page = page
        self.errors = []
        page.on("pageerror", self._note_error)

    def _note_error(self, error):
        """anywidget complains whenever a busy page takes 2 s to load a module, which every view is built to outlast."""
        if "[anywidget] Failed to initialize model" not in str(error):
            self.errors.append(error.stack or str(error))

    def run(self, source):
        """Add a cell and run it. Returns the locator of its output."""
        for output in self.page.evaluate(_RUN_CELL, source):
            assert output["output_type"] != "error", "\n".join(output["traceback"])
        return (
            self.page.locator(".jp-CodeCell")
            .nth(self.page.locator(".jp-CodeCell").count() - 1)
            .locator(".jp-OutputArea")
        )

    def value(self, expression):
        """The value of a Python expression in the kernel, which must have a literal as its repr."""
        reply = self.page.evaluate(_EVALUATE, f"repr(({expression}))")
        assert reply["status"] == "ok", f"{expression}: {reply['ename']}: {reply['evalue']}"
        return ast.literal_eval(ast.literal_eval(reply["data"]["text/plain"]))

    def wait_for(self, condition, seconds=30):
        """Wait until a Python expression is true: a click takes a moment to reach the kernel."""
        deadline = time.monotonic() + seconds
        while not self.value(f"bool({condition})"):
            assert time.monotonic() < deadline, f"still false: {condition}"
            self.page.wait_for_timeout(100)

    def command(self, name, **arguments):
        """Run one of JupyterLab's commands."""
        self.page.evaluate("async (call) => void (await jupyterapp.commands.execute(...call))", [name, arguments])

    def close_panels(self):
        """All but the notebook. The command to close one would take the notebook if that still had the focus."""
        self.page.evaluate(_CLOSE_PANELS)
        self.wait_until_ready()

    def clear(self):
        """Delete every cell, so that tests can share a notebook and its kernel."""
        self.command("notebook:select-all")
        self.command("notebook:delete-cell")
        self.errors.clear()

    def reload(self, keep_kernel=True):
        """Save the notebook and load the page again, perhaps with a new kernel."""
        self.page.evaluate("() => jupyterapp.shell.currentWidget.context.save()")
        if not keep_kernel:
            self.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.shutdown()")
        self.page.reload()
        self.wait_until_ready()

    def wait_until_ready(self):
        self.page.wait_for_function(f"() => {_KERNEL}?.status === 'idle'")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")
        self.page.evaluate("() => jupyterapp.shell.collapseLeft()")

    def set_theme(self, theme):
        name = {"light": "JupyterLab Light", "dark": "JupyterLab Dark"}[theme]
        self.page.evaluate("(theme) => jupyterapp.commands.execute('apputils:change-theme', { theme })", name)
        self.page.wait_for_selector(f"body[data-jp-theme-name='{name}']", state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def screenshot(self, path, of=None, theme=None):
        """Save a picture of the page, or of the locator `of`."""
        if theme:
            self.set_theme(theme)
        (of or self.page).screenshot(path=path)


@contextmanager
def _server(folder):
    """Yields the address and the token. The server reads and writes no settings of the user's."""
    homes = {f"{name}_DIR": folder / name.lower() for name in ("JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTER_RUNTIME")}
    homes |= {f"JUPYTERLAB_{name}_DIR": folder / name.lower() for name in ("SETTINGS", "WORKSPACES")}
    for name, settings in _SETTINGS.items():
        file = homes["JUPYTERLAB_SETTINGS_DIR"] / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
    token, log = secrets.token_hex(16), folder / "jupyterlab.log"
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"),
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    environment = {**os.environ, **{name: str(path) for name, path in homes.items()}}
    environment |= {"JUPYTER_TOKEN": token, "IPYTHONDIR": str(folder / "ipython")}
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=subprocess.STDOUT)
    try:
        deadline = time.monotonic() + PATIENCE
        details = homes["JUPYTER_RUNTIME_DIR"] / f"jpserver-{server.pid}.json"
        while "is running at" not in log.read_text() or not (details.exists() and details.read_text().endswith("}")):
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        info = json.loads(details.read_text())
        yield f"http://127.0.0.1:{info['port']}/", token
    finally:
        server.terminate()
        try:
            server.wait(20)
        except subprocess.TimeoutExpired:
            server.kill()


@contextmanager
def jupyter_lab(folder, size=(1280, 1400)):
    """A Lab with an empty notebook in `folder`, whose kernel is ready."""
    _chromium()
    folder = Path(folder).resolve()
    kernel = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(nbformat.v4.new_notebook(metadata={"kernelspec": kernel}), folder / "test.ipynb")
    with _server(folder) as (address, token), browser_page(address, size=size) as page:
        page.goto(f"{address}lab/tree/test.ipynb?token={token}")
        lab = Lab(page)
        lab.wait_until_ready()
        yield lab
