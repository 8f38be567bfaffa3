"""What commands share: their common options, calling the function, printing its result and keeping errors short."""

import ctypes
import dataclasses
import json
import platform
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperCommand

import fpkd
from fpkd.core.errors import FpkdError, IncompleteError
from fpkd.terminal.tables import Format, Table

CACHE = Path("fpkd-cache")  # the cache package has this too, but importing it would load h5py for --help

CacheOption = Annotated[Path, Option(metavar="DIR", help="The cache's folder.")]
CorpusOption = Annotated[
    str,
    Option(
        metavar="NAME|PATH",
        help="iemocap, meld, a manifest (CSV, .xlsx), an ELAN file, a TextGrid, a transcript, or a folder of those "
        "or of classes.",
    ),
]
RootOption = Annotated[Path | None, Option(metavar="DIR", help="The corpus's folder, or that of a manifest's media.")]
EncodersOption = Annotated[
    str, Option(metavar="NAME|FILE", help="default, small, multilingual, paper, or an encoders file (TOML).")
]
WhichOption = Annotated[
    str | None, Option(metavar="NAME", help="Which one in the cache. Needed only if it has several.")
]
DeviceOption = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
ModalitiesOption = Annotated[
    str | None, Option(metavar="LIST", help="Which to use, such as text,audio. All of them by default.")
]
ColumnsOption = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="OURS=THEIRS",
        help="Read a column or tier as one of ours, or choose a sheet: speaker=Actor, sheet=Final. Repeatable.",
    ),
]
FeaturesOption = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=FILE",
        help="Features of your own, matched by id: a table, an .npz or a folder of .npy files. Repeatable.",
    ),
]
DatasetsOption = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="Which one in the cache, if it has several. Repeat it to use several together."),
]
TargetOption = Annotated[
    list[str] | None, Option(metavar="COLUMNS", help="What to predict, such as valence,arousal. By default the label.")
]
LabelMapOption = Annotated[
    list[str] | None,
    Option(
        metavar="MAP",
        help="Merge, rename or ignore classes: excitement=happiness,fear=ignore. For one of several datasets, "
        "begin with its name: calls:glad=joy. Repeatable.",
    ),
]
MicroWithoutOption = Annotated[
    str | None, Option(metavar="CLASSES", help="Report micro F1 without these classes, such as neutral.")
]
AllowMissingOption = Annotated[
    bool, Option("--allow-missing", help="Finish even if over 5% of turns have missing or unreadable files.")
]
TranscriberOption = Annotated[
    str | None, Option(metavar="MODEL", help="The Whisper model that transcribes. By default openai/whisper-small.")
]
LanguageOption = Annotated[
    str | None, Option(metavar="CODE", help="The spoken language, such as de. Detected automatically by default.")
]
FormatOption = Annotated[Format, Option("--format", help="How to print the table.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")]
DebugOption = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]

MALLOC_SETTINGS = {-1: 2**26, -2: 2**28, -3: 2**25}  # M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, in bytes

Tables = Callable[[Any], list[Table]]


class Command(TyperCommand):
    """Refuses an option that takes one value and is given twice, as the last would otherwise win without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                print(f"Error: {option.opts[0]} is given {count} times, and takes one value.", file=sys.stderr)
                raise typer.Exit(1)
        return super().parse_args(ctx, args)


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


def keep_freed_memory() -> None:
    """glibc hands a training step's arrays back to the system, and faulting them in again slows the next step.

    This lasts for the whole process, so only the command line does it, and the Python functions never do.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in MALLOC_SETTINGS.items():
            ctypes.CDLL(None).mallopt(parameter, value)
