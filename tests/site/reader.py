"""Serve a folder on localhost, and find what a reader would see wrong with its pages."""

import threading
from collections import defaultdict
from contextlib import contextmanager
from functools import cache, partial
from html.parser import HTMLParser
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sphinx_external_toc.parsing import parse_toc_yaml

CHECKS = Path(__file__).with_name("checks.js").read_text(encoding="utf-8")
SCREENS = {
    "desktop": {"width": 1280, "height": 768},
    "phone": {"width": 390, "height": 780},
    "small phone": {"width": 360, "height": 740},
}
ROOT = Path(__file__).parents[2]
TOC = parse_toc_yaml(ROOT / "_toc.yml")
PAGES = [name.removesuffix(".md").removesuffix(".ipynb") for name in TOC]


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *args):
        pass


@contextmanager
def serve(folder):
    """The site is served below the root, as GitHub Pages does, so a link to "/x" is broken."""
    handler = partial(QuietHandler, directory=folder.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Site(folder, f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()


@contextmanager
def listening(page, **handlers):
    for event, handler in handlers.items():
        page.on(event, handler)
    try:
        yield
    finally:
        for event, handler in handlers.items():
            page.remove_listener(event, handler)


@cache
def anchors(path):
    found = set()

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attrs):
            found.add(dict(attrs).get("id"))

    Parser().feed(path.read_text(encoding="utf-8"))
    return found


class Site:
    def __init__(self, folder, origin):
        self.folder, self.origin = folder, origin
        self.url = f"{origin}/{folder.name}/"

    def resolves(self, link):
        if not link.startswith(self.url):
            return False
        parts = urlsplit(link.removeprefix(self.url))
        path = self.folder / unquote(parts.path)
        if path.is_dir():
            path /= "index.html"
        return path.is_file() and (not parts.fragment or unquote(parts.fragment) in anchors(path))

    def faults(self, page, name):
        """Open a page, and return what each failed check found."""
        found = defaultdict(list)

        def on_console(message):
            if message.type == "error":
                found["console"].append(f"{message.text} ({message.location['url']})")

        def on_request(request):
            if not request.url.startswith((f"{self.origin}/", "data:", "blob:")):
                found["other host"].append(request.url)

        def on_error(error):
            found["console"].append(error.message)

        with listening(page, console=on_console, pageerror=on_error, request=on_request):
            assert page.goto(self.url + name).status != 404, f"{name} was not built"
            for check, detail in page.evaluate(CHECKS):
                found[check].append(detail)
        for link in set(page.evaluate("[...document.links].map(link => link.href)")):
            if link.startswith(f"{self.origin}/") and not self.resolves(link):
                found["link"].append(link)
        return dict(found)
