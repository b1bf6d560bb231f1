"""Each check must be able to fail: a small sound page passes, and one planted fault is named."""

import pytest

from tests.site.reader import serve

LOG = "a line of a log\n" * 40
WIDE = "w" * 200
PLOT = '<svg xmlns="http://www.w3.org/2000/svg" width="1000" height="100"/>'
SOUND = f"""<!doctype html>
<link rel="icon" href="data:,">
<style>img {{ max-width: 100% }}</style>
<article>
  <h1 id="title">Sound</h1>
  <a href="page.html#title">A link</a>
  <div class="scroll-cue">Scroll for more</div>
  <pre style="overflow-x: auto" tabindex="0">{"w" * 100}</pre>
  <div class="scroll-cue">Scroll for more</div>
  <div style="overflow: auto" tabindex="0"><table><tr><td>A cell</td></tr></table></div>
  <figure>
    <a href="plot.svg"><img src="plot.svg" alt="A plot"></a>
    <figcaption>A caption</figcaption>
  </figure>
  <details><summary>Show</summary>
    <div class="cell_output"><pre style="color: black">{LOG}</pre></div>
  </details>
</article>
"""
# What to replace, with what, and the checks that must then fail.
PLANTED = {
    "wide text": ("overflow-x: auto", "", {"overflow"}),
    "clipped text": ("overflow-x: auto", "overflow-x: hidden", {"overflow"}),
    "wide image": ("max-width: 100%", "", {"overflow"}),
    "wide footer": ("</article>", f"</article><p>{WIDE}", {"overflow"}),
    "wide table": ("A cell", WIDE, {"wide table"}),
    "no cue": ('class="scroll-cue"', "", {"cue"}),
    "hidden cue": ('class="scroll-cue"', 'class="scroll-cue" hidden', {"cue"}),
    "no tab stop": ('tabindex="0"', 'tabindex="-1"', {"keyboard"}),
    "missing image": ('src="plot.svg"', 'src="gone.svg"', {"image", "console"}),
    "shrunk image": ('<a href="plot.svg">', "<a>", {"illegible"}),
    "no alt": ('alt="A plot"', "", {"alt"}),
    "path as alt": ("A plot", "../plot.svg", {"alt"}),
    "no caption": ("A caption", "", {"caption"}),
    "pale text": ("color: black", "color: #888", {"contrast"}),
    "faded text": ("color: black", "opacity: 0.4", {"contrast"}),
    "dark ground": ("<details>", '<details style="background: #222">', {"contrast"}),
    "long log": ("<details>", "<details open>", {"unfolded"}),
    "missing page": ("page.html#title", "gone.html", {"link"}),
    "missing anchor": ("#title", "#gone", {"link"}),
    "link from the root": ("page.html#title", "/page.html", {"link"}),
    "logged error": ("<article>", "<script>console.error('x')</script><article>", {"console"}),
    "thrown error": ("<article>", "<script>null.x</script><article>", {"console"}),
}


@pytest.fixture
def faults(tab, tmp_path):
    (tmp_path / "plot.svg").write_text(PLOT)

    def of(html, screen="phone"):
        (tmp_path / "page.html").write_text(html)
        with serve(tmp_path) as site:
            return site.faults(tab(screen), "page.html")

    return of


def test_a_sound_page_passes(faults):
    assert faults(SOUND) == {}


@pytest.mark.parametrize(("old", "new", "checks"), PLANTED.values(), ids=PLANTED)
def test_a_planted_fault_fails_its_check(faults, old, new, checks):
    assert set(faults(SOUND.replace(old, new))) == checks


def test_code_may_scroll_on_a_phone_but_not_on_a_laptop(faults):
    longer = SOUND.replace("w" * 100, WIDE)
    assert faults(longer, "phone") == faults(SOUND, "desktop") == {}
    assert set(faults(longer, "desktop")) == {"code scrolls"}


def test_a_request_to_another_server_is_a_fault(faults, tmp_path):
    with serve(tmp_path) as other:
        plot = f"{other.url}plot.svg"
        assert faults(SOUND.replace("plot.svg", plot)) == {"other host": [plot]}
