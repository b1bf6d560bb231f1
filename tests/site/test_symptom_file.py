"""A new entry in the symptom file reaches the table and the box, and a bad one stops the build."""

import io

import pytest
from sphinx.application import Sphinx
from sphinx.util.docutils import docutils_namespace

from tools.site.symptoms import SCRIPT, SOURCE, BadSymptoms

SOUND = """
[otherwise]
advice = "Ask."
read = ["index"]

[[symptom]]
table = "crash"
see = "`a | b` melted"
when = "On hot days"
read = ["index#the-cure"]
signs = ["melted"]

[clues.error]
melted = ["GPU ... melted"]
"""
# What to replace, with what, and what the error must say.
MISTAKES = {
    "missing page": ("index#the-cure", "gone", "symptom 1 .* no page 'gone'"),
    "missing heading": ("#the-cure", "#gone", "no heading 'gone'. Choose from: .*the-cure"),
    "missing next step": ('["index"]', '["gone"]', "no page 'gone'"),
    "unknown clue": ('["melted"]', '["melted + hot"]', "no clue 'hot'"),
    "unknown table": ('"crash"', '"crashes"', "no table 'crashes'"),
    "unknown group": ("clues.error", "clues.errors", "no group 'errors'"),
    "unknown section": ("[[symptom]]", "[[symptoms]]", "no section 'symptoms'"),
    "missing key": ('when = "On hot days"', "", "symptom 1 .* missing .* 'when'"),
    "misspelt key": ("signs =", "sings =", "unexpected .* 'sings'"),
    "text for a list": ('["melted"]', '"melted"', "`signs` must be a list"),
    "empty phrase": ("GPU ... melted", "melted|", "would match any text"),
    "clue twice": ("[clues.error]", '[clues.name]\nmelted = ["x"]\n[clues.error]', "twice"),
    "not TOML": ('"Ask."', "Ask.", "line 3"),
}


@pytest.fixture
def build(tmp_path):
    (tmp_path / "book").mkdir()
    (tmp_path / "index.md").write_text("# Title\n```{symptom-table} crash\n```\n## The cure\n")
    settings = {"extensions": ["myst_parser", "tools.site.symptoms"], "myst_heading_anchors": 2}
    settings |= {"myst_enable_extensions": ["colon_fence"], "html_theme": "basic"}

    def run(text):
        (tmp_path / SOURCE).write_text(text)
        out = tmp_path / "out"
        with docutils_namespace():
            Sphinx(tmp_path, None, out, out / "trees", "html", settings, io.StringIO()).build()
        return out

    return run


def test_an_entry_reaches_the_table_and_the_box(build):
    out = build(SOUND)
    html, script = (out / "index.html").read_text(), (out / "_static" / SCRIPT).read_text()
    assert "<td><p>On hot days" in html and html.count("<td>") == 3
    assert '{"title": "The cure", "url": "index.html#the-cure"}' in script


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_stops_the_build_and_is_named(build, old, new, message):
    with pytest.raises(BadSymptoms, match=message):
        build(SOUND.replace(old, new))
