"""A chapter as a notebook that reads well in Jupyter, which knows nothing of the site's markup."""

import posixpath
import re
import textwrap
from types import SimpleNamespace

from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell
from sphinx.directives.code import LiteralIncludeReader

from tools.chapter import Chapter
from tools.runs import DIGESTS, shown_notebook
from tools.site import address, tables

DIRECTIVE = re.compile(
    r"^(?P<fence>`{3,})\{(?P<name>[\w-]+)\} *(?P<argument>.*)\n"
    r"(?P<options>(?::[\w-]+:.*\n)*)(?P<body>(?:.*\n)*?)(?P=fence)$",
    re.MULTILINE,
)
LINK_TO_A_PAGE = re.compile(r"\[([^\]]+)\]\(([\w./-]+)\.(?:md|ipynb)(#[\w-]+)?\)")
KEEP_A_COPY = """

The outputs below are those that the site shows, and the text describes them. With no GPU, running \
the notebook erases the ones that need a GPU, so keep a copy."""


def without_directives(text: str, chapter: Chapter) -> str:
    def replace(found: re.Match[str]) -> str:
        name, argument = found["name"], found["argument"]
        body = without_directives(found["body"], chapter).strip()
        if name == "literalinclude":
            options = dict(re.findall(r":([\w-]+): *(.*)", found["options"]))
            config = SimpleNamespace(source_encoding="utf-8-sig")
            code, _ = LiteralIncludeReader(chapter.path.parent / argument, options, config).read()
            return f"```python\n{code.rstrip()}\n```"
        if name == "dropdown":
            return f"<details><summary>{argument}</summary>\n\n{body}\n\n</details>"
        if name in tables.WRITERS:
            return tables.written(name, *filter(None, [argument]))
        title = argument or name.capitalize()
        return textwrap.indent(f"**{title}**\n\n{body}", "> ", lambda line: True)

    return DIRECTIVE.sub(replace, text)


def with_links_to_the_site(text: str) -> str:
    """The other pages do not travel with the notebook. With no site to link to, the words stay."""

    def replace(found: re.Match[str]) -> str:
        words, page, anchor = found.groups("")
        if not (site := address.site_url()):
            return words
        return f"[{words}]({site}/{posixpath.normpath(f'chapters/{page}')}.html{anchor})"

    return LINK_TO_A_PAGE.sub(replace, text)


def with_captions(cell: NotebookNode) -> list[NotebookNode]:
    """A figure's caption is in its cell's metadata, where Jupyter does not look."""
    caption = cell.metadata.get("mystnb", {}).get("figure", {}).get("caption")
    return [cell, new_markdown_cell(f"*{caption.strip()}*")] if caption else [cell]


def plain_notebook(chapter: Chapter) -> NotebookNode:
    notebook = shown_notebook(chapter)
    notebook.metadata.pop(DIGESTS, None)
    for cell in notebook.cells:
        tags = cell.metadata.get("tags", ())
        if cell.cell_type == "markdown":
            cell.source = with_links_to_the_site(without_directives(cell.source, chapter))
        elif "hide-cell" in tags or "hide-input" in tags:
            cell.metadata.jupyter = {"source_hidden": True, "outputs_hidden": "hide-cell" in tags}
    notebook.cells[0].source += KEEP_A_COPY
    notebook.cells = [shown for cell in notebook.cells for shown in with_captions(cell)]
    return notebook
