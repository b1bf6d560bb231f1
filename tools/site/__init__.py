"""The book's Sphinx extension: everything on the site that is not written by hand."""

from sphinx.application import Sphinx

from tools.site import repeatable, speed, symptoms, tables, training  # noqa: F401 (for directives)
from tools.site.address import add_repository_button
from tools.site.downloads import write_all
from tools.site.pages import add_to_source, register_anchors


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", add_repository_button)
    app.connect("source-read", add_to_source)
    app.connect("doctree-read", register_anchors)
    app.connect("build-finished", write_all)
    tables.setup(app)
    symptoms.setup(app)
    return {"parallel_read_safe": True}
