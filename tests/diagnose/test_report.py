"""A report's first line, its page and its JSON, on reports that are made up."""

import copy
import dataclasses
import json
from html.parser import HTMLParser

import pytest
import torch

from inbounds.diagnose import (
    CallInfo,
    Check,
    Coverage,
    Environment,
    Finding,
    Report,
    Samples,
    Site,
    TensorInfo,
    stray_tensors,
)
from inbounds.diagnose.probe import pictures
from inbounds.diagnose.render import drawing

MARKUP = '</style><script>alert(1)</script><img src="x">$a$\x1b[2J\n'
CLEAR = (Check("drift", "clear", "9 calls"),)


def report_of(values, position, text="labels"):
    site = Site(f"/{text}.py", 3, text, f"x = {text}")
    tensor = TensorInfo(
        names=(text,),
        role=text,
        shape=tuple(values.shape),
        dtype="float32",
        device="cpu",
        made_at=site,
        module=text,
        samples=Samples(tuple(range(100, 100 + len(values)))),
        picture=pictures.take(values),
    )
    call = CallInfo(text, "operator", (site,), False, (tensor,), text, site, step=7, rank=1)
    finding = Finding("bad index", tensor, call, text, text, text, position=position, value=text)
    environment = Environment((("torch", text),), ("H100", "H100"))
    limits = (("seconds", 20.0),)
    return Report((text,), finding, CLEAR, (text,), None, (), Coverage(9), environment, limits)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("coverage", "title", "strict_code"),
    [
        (Coverage(9, 2), "NOTHING FOUND in 9 calls and 2 steps, to the script's end", 0),
        (
            Coverage(9, stopped_by="`--seconds 20`", followed_seconds=61, followed_to_end=True),
            "NOTHING FOUND in the first 9 calls, until `--seconds 20`. Unwatched, it ran for 61 s, "
            "to its end. Not checked: later calls",
            3,
        ),
        (
            Coverage(1, left_out=("compiled code",)),
            "NOTHING FOUND in 1 call, to the script's end. Not checked: compiled code",
            3,
        ),
    ],
)
def test_an_all_clear_says_in_its_first_line_how_much_was_seen(coverage, title, strict_code):
    report = Report(("a.py",), None, CLEAR, (), None, (), coverage)
    assert str(report).splitlines()[0] == title and report.exit_code == 0
    assert dataclasses.replace(report, strict=True).exit_code == strict_code


def test_a_finding_gives_its_rank_step_sample_versions_gpu_and_limits():
    report = report_of(torch.zeros(4, 3), (2, 1))
    for text in (str(report), Page(report.to_html()).text):
        for words in ("on rank 1", "7, after 6", "index 102 in", "2 x H100", "--seconds 20"):
            assert words in text
    assert Report.from_json(report.to_json()) == report


def test_the_users_text_stays_text_and_the_page_needs_nothing_else():
    plain, marked = (report_of(torch.zeros(4, 3), (2, 1), text) for text in ("labels", MARKUP))
    for html in (Report.to_html, Report._repr_html_):
        page = Page(html(marked))
        assert page.elements == Page(html(plain)).elements
        assert "<script>alert(1)</script>" in page.text and "\x1b" not in page.text
        assert not [tag for tag, given in page.elements if {"src", "href"} & set(given)]
    assert "\x1b" not in str(marked)


def test_a_strays_name_stays_text():
    model = torch.nn.Module()
    setattr(model, MARKUP, torch.zeros(1))
    strays = stray_tensors(model)
    assert "\x1b" not in repr(strays) and "<script>" in repr(strays)
    assert not {"script", "img"} & {tag for tag, _ in Page(strays._repr_html_()).elements}


@pytest.mark.parametrize(
    ("shape", "position"),
    [((5,), (3,)), ((4, 3), (2, 1)), ((33, 1, 7, 19), (32, 0, 3, 11)), ((1, 1000), (0, 999))],
)
def test_the_ring_is_around_the_cell_of_the_bad_element(shape, position):
    values = torch.rand(shape)
    values[position] = torch.nan
    page = Page(report_of(values, position).to_html())

    boxes = [given for tag, given in page.elements if tag == "rect"]
    (ring,) = [box for box in boxes if box.get("class") == "bad"]
    (cell,) = [box for box in boxes if box["fill"] == drawing.COLOURS["n"]]
    assert (int(ring["x"]) + 2, int(ring["y"]) + 2) == (int(cell["x"]), int(cell["y"]))
    assert f"element {list(position)}" in page.text


def test_endless_output_and_names_make_a_small_report():
    failed = Report(("a.py",), None, CLEAR, (), "x" * 2_000_000 + "\nline" * 100_000 + "\nwhy", ())
    found = dataclasses.replace(report_of(torch.zeros(2), (1,), "y" * 1_000_000), command=())
    for report in (failed, dataclasses.replace(found, environment=None)):
        assert max(map(len, (str(report), report.to_json(), report.to_html()))) < 50_000
    assert str(failed).splitlines()[-2].strip() == "why"


def fields_of(value, path=""):
    """The container, the key and the path of everything in nested JSON."""
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        inner = f"{path}[{key}]" if isinstance(key, int) else f"{path}.{key}".lstrip(".")
        yield value, key, inner
        if isinstance(value[key], dict | list):
            yield from fields_of(value[key], inner)


def test_damage_to_any_field_is_a_value_error_that_names_it():
    data = json.loads(report_of(torch.zeros(2), (1,)).to_json())
    fields = [field for field in fields_of(data) if field[2] != "format"]
    assert len(fields) > 100
    for holder, key, path in fields:
        whole = holder[key]
        holder[key] = [[[None]]] if isinstance(whole, dict) or whole is None else {"a": 1}
        with pytest.raises(ValueError, match="damaged") as raised:
            Report.from_json(json.dumps(data))
        assert f"`{path}" in str(raised.value)
        holder[key] = whole

    lacking = copy.deepcopy(data)
    del lacking["finding"]["tensor"]["shape"]
    with pytest.raises(ValueError, match=r"`finding\.tensor\.shape` is missing"):
        Report.from_json(json.dumps(lacking))


@pytest.mark.parametrize("text", ["", '{"format": 1, "comm', "[]", b"\xff\x00\x01"])
def test_what_is_no_report_is_refused(text):
    with pytest.raises(ValueError, match="not a report"):
        Report.from_json(text)


def test_a_report_that_an_editor_has_saved_still_loads():
    report = report_of(torch.zeros(2), (1,))
    edited = "\ufeff" + report.to_json().replace("\n", "\r\n")
    assert Report.from_json(edited) == Report.from_json(edited.encode()) == report
