"""The `inbounds` command. Building its parser must not import torch."""

import argparse
import sys
from collections.abc import Sequence

from inbounds import __version__
from inbounds._base.backend_variable import chosen_by_environment
from inbounds._base.errors import ArgumentError
from inbounds.frontends import diagnose, doctor, repeat, run, targets

# Each has a NAME, a PURPOSE and an EPILOG, and the functions `add_options` and `execute`.
COMMANDS = {command.NAME: command for command in (diagnose, run, repeat, doctor)}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="inbounds", description="Find and fix offending tensors.")
    parser.add_argument("--version", action="version", version=f"inbounds {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        subparser = subparsers.add_parser(
            name,
            help=command.PURPOSE,
            description=f"{command.PURPOSE[0].upper()}{command.PURPOSE[1:]}.",
            epilog=command.EPILOG,
            allow_abbrev=False,
        )
        command.add_options(subparser)

    words = list(sys.argv[1:] if arguments is None else arguments)
    options = parser.parse_args(targets.with_module_apart(parser, words))
    subparser = subparsers.choices[options.command]
    try:
        chosen_by_environment()  # now, and not at the script's first call of an operator
    except ArgumentError as error:
        subparser.error(str(error))
    return COMMANDS[options.command].execute(subparser, options)
