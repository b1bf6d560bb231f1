"""Start a chapter from the template, and add it to the table of contents."""

import os
import re
import sys
from pathlib import Path

from tools.chapter import ROOT, Chapter, all_chapters, read_text

TEMPLATE = Chapter(Path(__file__).with_name("template") / "00_template.ipynb")


def file_name(words: str) -> str:
    """From "Stale mask" or "stale-mask", make "06_stale_mask" with the next free number."""
    found = re.fullmatch(r"(?:(\d\d)_)?([a-z][a-z0-9_ -]{0,59})", words.strip().lower())
    if not found:
        raise SystemExit(
            f"NAME is {words!r}. Give up to 60 letters, digits, spaces, - or _, beginning with "
            "a letter, as in `make chapter NAME=stale_mask`."
        )
    number, slug = found[1], re.sub("[ _-]+", "_", found[2]).strip("_")
    taken = [chapter.name.partition("_") for chapter in all_chapters()]
    for other_number, _, other_slug in taken:
        other = f"chapters/{other_number}_{other_slug}.ipynb"
        if slug == other_slug:
            raise SystemExit(f"{other} exists already.")
        if number == other_number:
            raise SystemExit(f"Number {number} is taken by {other}. Leave it out to get the next.")
    last = max((int(other) for other, _, _ in taken if other.isdigit()), default=0)
    return f"{number or f'{last + 1:02}'}_{slug}"


def with_chapter(contents: str, name: str) -> str:
    """The table of contents, with a line for this chapter after the last chapter's."""
    entries = list(re.finditer(r"^( +)- file: chapters/.*\n(?:\1  .*\n)*", contents, re.MULTILINE))
    if not entries:
        raise SystemExit("_toc.yml lists no chapter, so there is nowhere to add this one.")
    end, indent = entries[-1].end(), entries[-1][1]
    return f"{contents[:end]}{indent}- file: chapters/{name}\n{contents[end:]}"


def main(words: str) -> None:
    name = file_name(words)
    folder = ROOT / "chapters" / name
    if folder.exists():
        raise SystemExit(f"chapters/{name} exists already.")
    contents = with_chapter(read_text(ROOT / "_toc.yml"), name)

    folder.mkdir()
    title = name.partition("_")[2].replace("_", " ").capitalize()
    targets = {script: folder / script.name for script in TEMPLATE.own_scripts()}
    for source, target in (targets | {TEMPLATE.path: folder.with_suffix(".ipynb")}).items():
        text = read_text(source).replace(TEMPLATE.name, name).replace("TITLE", title)
        target.write_text(text, encoding="utf-8")
    (ROOT / "_toc.yml").write_text(contents, encoding="utf-8")

    print(f"Made chapters/{name}.ipynb and its scripts in chapters/{name}/.")
    print(f"It runs as it is: try `make execute-{name} html`. book/writing.md is the guide.")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or os.environ.get("CHAPTER_NAME", ""))
