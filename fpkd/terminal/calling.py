"""What every command does: call its function, print the result, and keep errors short."""

import dataclasses
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import typer

import fpkd
from fpkd.errors import FpkdError, IncompleteError
from fpkd.terminal.tables import Format, Table

Tables = Callable[[Any], list[Table]]


def call(
    function: str,
    tables: Tables,
    /,
    *arguments: Any,
    form: Format = "terminal",
    as_json: bool,
    debug: bool,
    **options: Any,
) -> None:
    """Calls the function of that name in `fpkd`, and prints its result, or as much of one as its error carries."""

    def show(result: Any) -> None:
        if as_json:
            print(json.dumps(result if isinstance(result, dict) else dataclasses.asdict(result), default=str))
        else:
            for table in tables(result):
                table.show(form)

    with plain_errors(debug):
        try:
            result = getattr(fpkd, function)(*arguments, **options)
        except IncompleteError as error:
            show(error.result)
            raise
        show(result)


@contextmanager
def plain_errors(debug: bool) -> Iterator[None]:
    try:
        yield
    except (FpkdError, OSError) as error:  # the system's own, such as a full disk, name their cause and file
        if debug:
            raise
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from error
