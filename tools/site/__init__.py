"""The book's Sphinx extension: everything on the site that is not written by hand."""

from sphinx.application import Sphinx

from tools.site import speed, symptoms, tables, training  # noqa: F401 (importing adds directives)


def setup(app: Sphinx) -> dict[str, bool]:
    tables.setup(app)
    symptoms.setup(app)
    return {"parallel_read_safe": True}
