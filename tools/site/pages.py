"""What the site adds to its pages: whose run a chapter shows, its downloads, and its code."""

import re
from pathlib import Path

import nbformat
from docutils import nodes
from sphinx.application import Sphinx

from chapters import lab
from tools import runs
from tools.chapter import Chapter, all_chapters
from tools.site import address, downloads
from tools.site.tables import directive, table

CODE_PAGE = "book/code"


def as_text(words: str) -> str:
    """Keep what a run printed from being read as Markdown or HTML."""
    return re.sub(r"([^\w\s]|_)", r"\\\1", words)


def title(chapter: Chapter) -> str:
    heading = re.match(r"# ([^:\n]+)", chapter.read().cells[0].source)
    return heading[1] if heading else chapter.name


def link(file: str, words: str) -> str:
    """Every page is one folder deep."""
    return f'<a href="../downloads/{file}" download>{words}</a>'


def anchor(label: str) -> str:
    """Where a script is on the page of code: "02_dcnv4/fix.py" is at "dcnv4-fix-py"."""
    return re.sub(r"[\W_]+", "-", label.lstrip("0123456789_")).lower()


def whose_run(chapter: Chapter) -> str:
    if own := runs.complete_own_run(chapter):
        words = f"This page shows **your own run**, {as_text(own.describe())}."
        if own.said(lab.RECONSTRUCTED):
            words += " A **reconstruction** is our own code with the same mistake, not the library."
        return words

    recorded = runs.recorded_run(chapter)
    if recorded.why_incomplete():
        words = "This chapter has **no complete run** of its present code. Any outputs are older."
    else:
        words = f"This page shows **the book's recorded run**, {as_text(recorded.describe())}."
    if own := runs.own_run(chapter):
        words += f" Your own is not shown, because {as_text(own.why_incomplete() or '')}."
    return words


def about(chapter: Chapter) -> str:
    """The box below a chapter's Verdict."""
    buttons = [link(downloads.archive_name(chapter), "Download this chapter")]
    if url := address.colab_url(chapter.path.name):
        buttons.append(f'<a href="{url}">Open in Colab</a>')
    buttons.append(f"[Read its scripts](../{CODE_PAGE}.md#scripts-{anchor(chapter.name)})")
    return f"""\
````{{admonition}} Run it yourself
:class: note run-it
{whose_run(chapter)}

{{.buttons}}
{" ".join(buttons)}

The download has the notebook and all that it runs. {downloads.ENVIRONMENT}
Unpack it, and in its folder:

```console
{downloads.commands(chapter)}
```
````"""


def listing(script: Path, label: str, level: str) -> str:
    language = {".py": "python", ".cu": "cuda"}.get(script.suffix, "cpp")
    return f"""
({anchor(label)})=
{level} `{label.partition("/")[2] or label}`

```{{literalinclude}} /chapters/{label}
:language: {language}
:class: script
```
"""


def all_code() -> str:
    chapters = all_chapters()
    helpers = [chapters[0].helper, *chapters[0].further_helpers()]
    parts = [listing(helper, helper.name, "##") for helper in helpers]
    for chapter in chapters:
        parts.append(f"\n(scripts-{anchor(chapter.name)})=\n## {title(chapter)}\n")
        parts.append(f"[The chapter](../chapters/{chapter.path.name}) runs these.\n")
        parts += [listing(file, chapter.label(file), "###") for file in chapter.own_scripts()]
    return "\n".join(parts)


def add_to_source(app: Sphinx, page: str, source: list[str]) -> None:
    if page == CODE_PAGE:
        source[0] += all_code()
    for chapter in all_chapters():
        if page == f"chapters/{chapter.name}":
            notebook = runs.shown_notebook(chapter)
            notebook.cells.insert(1, nbformat.v4.new_markdown_cell(about(chapter)))
            source[0] = nbformat.writes(notebook)


def register_anchors(app: Sphinx, document: nodes.document) -> None:
    """MyST resolves "code.md#anchor" among its own slugs alone, so add our labels to those."""
    if app.env.docname != CODE_PAGE:
        return
    slugs = app.env.metadata[CODE_PAGE].setdefault("myst_slugs", {})
    for section in document.findall(nodes.section):
        for label in section["ids"]:
            slugs[label] = (section.line, label, section[0].astext())


@directive
def own_runs() -> str:
    """Nothing, unless the reader has run the book."""
    chapters = all_chapters()
    if not any(map(runs.own_run, chapters)):
        return ""
    rows = [
        [title(chapter), whose_run(chapter).replace("This page s", "S")] for chapter in chapters
    ]
    complete = sum(runs.complete_own_run(chapter) is not None for chapter in chapters)
    count = f"**{complete} of {len(chapters)} chapters complete** in your own run."
    return f"{table(['Chapter', 'Its page'], rows)}\n\n{count}"


@directive
def chapter_downloads() -> str:
    rows = []
    for chapter in all_chapters():
        links = [link(name := downloads.archive_name(chapter), name)]
        if url := address.colab_url(chapter.path.name):
            links.append(f'<a href="{url}">open in Colab</a>')
        rows.append([f"[{title(chapter)}](../chapters/{chapter.path.name})", ", or ".join(links)])
    return table(["Chapter", "Download"], rows)


@directive
def install_package() -> str:
    if site := address.site_url():
        lead = f"Install {link(downloads.WHEEL, 'the wheel')} into your project's environment:"
        wheel = f"{site}/downloads/{downloads.WHEEL}"
    else:
        lead = f"Download {link(downloads.WHEEL, 'the wheel')}, and install it into your project's"
        lead, wheel = f"{lead} environment:", f"./{downloads.WHEEL}"
    return f"{lead}\n\n```console\npip install {wheel}\ninbounds --version\n```"


@directive
def source_download() -> str:
    words = f"{link(downloads.SOURCE, 'The source archive')} is the whole project."
    if url := address.repository_url():
        words += f" So is [the repository]({url})."
    return words
