"""The end of a command line, which names the user's script and is otherwise left to it."""

import argparse
import os
import shutil
import sys

from inbounds._base.errors import ArgumentError
from inbounds._base.targets import Target


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (script.py | notebook.ipynb | -m module | -- command) [args]"
    parser.add_argument("-m", dest="module", action="store_true", help="run a module, not a file")
    parser.add_argument("target", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def with_module_apart(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    """Read `-mname` as Python does. After the script's name, such a word is the script's own."""
    for i, word in enumerate(words):
        if word.startswith("-m") and word != "-m":
            so_far = parser.parse_args(words[:i])
            if "target" in so_far and not so_far.target:  # not every command takes one
                return [*words[:i], "-m", word[2:], *words[i + 1 :]]
    return words


def target(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Target:
    """What the command line names. A mistake ends the program, with a hint."""
    name, *args = read(parser, options)
    try:
        if options.module:
            return Target.module(name, args)
        return (Target.command if is_command(options) else Target.script)(name, args)
    except (OSError, ArgumentError) as error:
        parser.error(str(error))


def is_command(options: argparse.Namespace) -> bool:
    """Whether `--` precedes a program. It may also precede a script, as it may for Python."""
    if options.module or options.target[:1] != ["--"] or len(options.target) < 2:
        return False
    name = options.target[1]
    if name.endswith((".py", ".ipynb")):
        return not os.path.exists(name) and shutil.which(name) is not None
    return not os.path.isdir(name) or shutil.which(name) is not None


def read(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[str]:
    """The script or the module, and then its arguments."""
    target = options.target[1:] if options.target[:1] == ["--"] else options.target
    if not target:
        parser.error("name a script, a notebook, a module after -m, or a command after --")
    _mention_misplaced(parser, options, passed_on=target[1:])
    return target


def _mention_misplaced(
    parser: argparse.ArgumentParser, options: argparse.Namespace, passed_on: list[str]
) -> None:
    """One of our options would otherwise do nothing, in silence, if it is put after the script."""
    flags = {word.partition("=")[0] for word in passed_on}
    for name, value in vars(options).items():
        is_option = name not in ("command", "module", "target")
        if is_option and f"--{name}" in flags and value == parser.get_default(name):
            hint = f"--{name} goes to the script. To give it to inbounds, put it first."
            print(f"inbounds: {hint}", file=sys.stderr, flush=True)
