"""The commands: parse, call, print. Each imports its stage when it runs, which keeps `--help` quick."""

import dataclasses
import json
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import fpkd
from fpkd import display
from fpkd.errors import FpkdError
from fpkd.versions import library_versions

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
cache_app = typer.Typer(no_args_is_help=True, help="Look into the cache.")
app.add_typer(cache_app, name="cache")

CACHE = Path("fpkd-cache")

CacheOption = Annotated[Path, Option(metavar="DIR", help="The cache's folder.")]
DeviceOption = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
ModalitiesOption = Annotated[
    str | None, Option(metavar="LIST", help="Any of text,audio,video. All there are if unset.")
]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object in place of the tables.")]
DebugOption = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]


def _show_version(asked: bool) -> None:
    if asked:
        print("fpkd", library_versions("fpkd").get("fpkd", "from source"))
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Recognise emotion in conversation from words, voice and face: extract once, then fit as often as you like."""


@app.command()
def extract(
    dataset: Annotated[str, Option(metavar="NAME|FILE", help="iemocap, meld, or a manifest.")],
    root: Annotated[
        Path | None, Option(metavar="DIR", help="The corpus's folder, or that of a manifest's media.")
    ] = None,
    cache: CacheOption = CACHE,
    encoders: Annotated[
        str, Option(metavar="NAME|FILE", help="default, small, multilingual, paper, or a TOML file.")
    ] = "default",
    modalities: ModalitiesOption = None,
    protocol: Annotated[
        str | None,
        Option(metavar="NAME", help="IEMOCAP: 6-class (default) or 4-class. MELD: emotion (default) or sentiment."),
    ] = None,
    name: Annotated[str | None, Option(help="The name by which fit knows this dataset.")] = None,
    device: DeviceOption = "auto",
    precision: Annotated[str, Option(metavar="NAME", help="auto, float32, bfloat16 or float16.")] = "auto",
    meld_clips: Annotated[
        str, Option(metavar="RULE", help="Of a MELD clip's two cuts: the one matching the CSV's times, or plain.")
    ] = "matching",
    allow_missing: Annotated[
        bool, Option("--allow-missing", help="Finish even if over 5% of turns have missing or unreadable files.")
    ] = False,
    check: Annotated[
        bool, Option("--check", help="Download the models, check paths and disk space, and stop.")
    ] = False,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Run the frozen encoders over a corpus, and cache their features."""
    from fpkd.pipeline.extract import TooManyFaultsError

    with _errors(debug):
        try:
            result = fpkd.extract(
                dataset,
                root=root,
                cache=cache,
                encoders=encoders,
                modalities=modalities,
                protocol=protocol,
                name=name,
                device=device,
                precision=precision,
                meld_clips=meld_clips,
                allow_missing=allow_missing,
                check=check,
            )
        except TooManyFaultsError as error:
            _print(error.result, display.show_extraction, as_json)
            raise
        _print(result, display.show_extraction, as_json)


@app.command()
def fit(
    dataset: Annotated[str | None, Option(metavar="NAME", help="Needed only if the cache has several.")] = None,
    encoders: Annotated[str | None, Option(metavar="NAME", help="Needed only if the cache has several.")] = None,
    cache: CacheOption = CACHE,
    head: Annotated[str | None, Option(metavar="NAME", help="fpkd (default) or paper.")] = None,
    modalities: ModalitiesOption = None,
    seeds: Annotated[int | None, Option(metavar="N", help="How many times to train (default 3).")] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Cross-validate over speaker-disjoint folds.")] = None,
    group_by: Annotated[str | None, Option(metavar="COLUMN", help="Divide by this column, not by speaker.")] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting, such as beta=0. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder for the run. One under runs/ if unset.")
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Train and score a head on cached features."""
    from fpkd.heads.settings import parse_assignments

    with _errors(debug):
        options = {"head": head, "modalities": modalities, "seeds": seeds, "folds": folds, "group_by": group_by}
        overrides = parse_assignments(assignments or [])
        overrides.update((name, value) for name, value in options.items() if value is not None)
        result = fpkd.fit(dataset, encoders=encoders, cache=cache, config=config, out=out, device=device, **overrides)
        _print(result, display.show_fit, as_json)


@app.command()
def demo(
    folder: Annotated[Path, Option(metavar="DIR", help="For the demo's corpus, cache and runs.")] = Path("fpkd-demo"),
    encoders: Annotated[str, Option(metavar="NAME|FILE", help="As for extract.")] = "small",
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Generate a small corpus in IEMOCAP's layout, and run extract and fit on it."""
    with _errors(debug):
        _print(fpkd.demo(folder, encoders=encoders, device=device), display.show_demo, as_json)


@cache_app.command()
def info(cache: CacheOption = CACHE, as_json: JsonOption = False, debug: DebugOption = False) -> None:
    """List the extractions in the cache, with their models, coverage and size."""
    with _errors(debug):
        _print(fpkd.cache_info(cache), display.show_cache, as_json)


def _print(result: Any, show: Callable[[Any], None], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result if isinstance(result, dict) else dataclasses.asdict(result), default=str))
    else:
        show(result)


@contextmanager
def _errors(debug: bool) -> Iterator[None]:
    try:
        yield
    except (FpkdError, OSError) as error:  # the system's own, such as a full disk, name their cause and file
        if debug:
            raise
        print(f"Error: {error}", file=sys.stderr)
        raise typer.Exit(1) from error


def main() -> None:
    # A job's time limit then ends the run as Ctrl-C does, with the features in hand written out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    app(prog_name="fpkd")
