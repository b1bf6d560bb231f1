"""The symptom index's tables and the error box, both drawn from `book/symptoms.toml`.

That file's opening comment describes its format. `book/static/rank.js` does the ranking.
"""

import json
import re
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import tomllib
from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.errors import SphinxError
from sphinx.util.docutils import SphinxDirective

from tools.site.tables import table

SOURCE = "book/symptoms.toml"
SCRIPT = "symptom-data.js"  # a script, because a page opened from file:// cannot fetch JSON
TABLES = ("crash", "refusal", "silent")
KINDS = ("error", "aftermath", "name", "description", "uncovered")
BOX = """\
<div class="error-box">
  <label for="{id}">Your error message, traceback or symptom</label>
  <textarea id="{id}" rows="5" spellcheck="false" autocapitalize="off"
    aria-describedby="{id}-note" placeholder="RuntimeError: CUDA error: …"></textarea>
  <div class="error-box-footer">
    <span id="{id}-note">What you paste stays in your browser.</span>
    <button type="button">Clear</button>
  </div>
  <noscript><p>The box needs JavaScript. The symptom index has the same answers.</p></noscript>
</div>"""
Record = TypeVar("Record")


class BadSymptoms(SphinxError):
    category = f"Error in {SOURCE}"


@dataclass
class Clue:
    kind: str
    phrases: list[str]
    outside: list[str] = field(default_factory=list)


@dataclass
class Symptom:
    table: str
    see: str
    when: str
    read: list[str]
    signs: list[str]
    hints: list[str] = field(default_factory=list)
    about: str = ""
    unless: list[str] = field(default_factory=list)


@dataclass
class Otherwise:
    advice: str
    read: list[str]


@dataclass
class Index:
    clues: dict[str, Clue]
    symptoms: list[Symptom]
    otherwise: Otherwise


def record(kind: type[Record], where: str, values: dict[str, Any]) -> Record:
    """Build a dataclass whose fields are text or lists of text, none of them given empty."""
    try:
        built = kind(**values)
    except TypeError as error:
        raise BadSymptoms(f"{where}: {str(error).partition('() ')[2] or error}") from None
    for key, value in values.items():
        is_text = kind.__annotations__[key] is str
        items = [value] if is_text else value
        if not (isinstance(items, list) and items and all(x and type(x) is str for x in items)):
            expected = "some text" if is_text else "a list of one or more strings"
            raise BadSymptoms(f"{where}: `{key}` must be {expected}, not {value!r}")
    return built


def require(where: str, what: str, names: Collection[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            choices = ", ".join(sorted(known))
            raise BadSymptoms(f"{where}: there is no {what} {name!r}. Choose from: {choices}")


def read_clues(groups: dict[str, dict[str, Any]]) -> dict[str, Clue]:
    require("[clues]", "group", groups, KINDS)
    clues: dict[str, Clue] = {}
    for kind, group in groups.items():
        for name, value in group.items():
            if name in clues:
                raise BadSymptoms(f"clue {name!r} is defined twice")
            values = value if isinstance(value, dict) else {"phrases": value}
            clues[name] = record(Clue, f"clue {name!r}", {**values, "kind": kind})
    for name, clue in clues.items():
        require(f"clue {name!r}", "clue", clue.outside, clues)
        for phrase in clue.phrases:
            if not all(re.search("[A-Za-z0-9]", part) for part in re.split(r"\.\.\.|\|", phrase)):
                raise BadSymptoms(f"clue {name!r}: a part of {phrase!r} would match any text")
    return clues


def load(env: BuildEnvironment) -> Index:
    try:
        data = tomllib.loads(Path(env.srcdir, SOURCE).read_text(encoding="utf-8"))
    except tomllib.TOMLDecodeError as error:
        raise BadSymptoms(str(error)) from None
    require("top level", "section", data, ("clues", "symptom", "otherwise"))
    clues = read_clues(data.get("clues", {}))
    symptoms = []
    for number, values in enumerate(data.get("symptom", []), start=1):
        where = f"symptom {number} ({values.get('see', 'no `see`')})"
        symptom = record(Symptom, where, values)
        signs = [name for sign in symptom.signs for name in sign.split(" + ")]
        about = [symptom.about] if symptom.about else []
        require(where, "clue", [*signs, *about, *symptom.hints, *symptom.unless], clues)
        require(where, "table", [symptom.table], TABLES)
        require(where, "page", [page.partition("#")[0] for page in symptom.read], env.found_docs)
        symptoms.append(symptom)
    return Index(clues, symptoms, record(Otherwise, "[otherwise]", data.get("otherwise", {})))


class SymptomTable(SphinxDirective):
    required_arguments = 1

    def run(self) -> list[nodes.Node]:
        require(self.get_location(), "table", self.arguments, TABLES)
        self.env.note_dependency(str(Path(self.env.srcdir, SOURCE)))
        rows = [
            [cell.replace("|", r"\|").replace("\n", " ") for cell in self.cells(symptom)]
            for symptom in load(self.env).symptoms
            if symptom.table == self.arguments[0]
        ]
        header = ["What you see", "When it applies", "Read"]
        return self.parse_text_to_nodes(table(header, rows, style="symptoms"))

    def cells(self, symptom: Symptom) -> list[str]:
        links = [
            f"[](/{self.env.doc2path(page, base=False)}{mark}{heading})"  # MyST fills in the title
            for page, mark, heading in (target.partition("#") for target in symptom.read)
        ]
        return [symptom.see, symptom.when, " ".join(links)]


class ErrorBox(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        html = BOX.format(id=f"error-box-{self.env.new_serialno('error-box')}")
        return [nodes.raw("", html, format="html")]


def link(app: Sphinx, target: str) -> dict[str, str]:
    """The title of a page or heading, and its address from the root of the site."""
    page, _, heading = target.partition("#")
    require(target, "page", [page], app.env.titles)
    url = app.builder.get_target_uri(page)
    if not heading:
        return {"title": app.env.titles[page].astext(), "url": url}
    headings = app.env.metadata[page].get("myst_slugs", {})
    require(target, "heading", [heading], headings)
    _, anchor, title = headings[heading]
    return {"title": title, "url": f"{url}#{anchor}"}


def write_script(app: Sphinx, env: BuildEnvironment) -> None:
    if app.builder.format != "html":
        return
    data = asdict(load(env))
    for entry in (*data["symptoms"], data["otherwise"]):
        entry["read"] = [link(app, target) for target in entry["read"]]
    path = Path(app.outdir, "_static", SCRIPT)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"const SYMPTOM_INDEX = {json.dumps(data)};\n", encoding="utf-8")


def setup(app: Sphinx) -> None:
    app.add_directive("symptom-table", SymptomTable)
    app.add_directive("error-box", ErrorBox)
    app.add_js_file(SCRIPT)
    app.connect("env-updated", write_script)
