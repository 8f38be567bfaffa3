"""The commands under `fpkd cache`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fpkd.terminal import summaries
from fpkd.terminal.calling import call
from fpkd.terminal.options import CACHE, CacheOption, DebugOption, JsonOption, ModalitiesOption, WhichOption

cache_app = typer.Typer(no_args_is_help=True, help="Look into the cache, or export from it.")


@cache_app.command()
def info(cache: CacheOption = CACHE, as_json: JsonOption = False, debug: DebugOption = False) -> None:
    """List the extractions in the cache, with their models, coverage and size."""
    call("cache_info", summaries.cache_tables, **locals())


@cache_app.command()
def export(
    out: Annotated[Path, Option(metavar="FILE", help="A new .npz file.")] = Path("features.npz"),
    dataset: WhichOption = None,
    encoders: WhichOption = None,
    cache: CacheOption = CACHE,
    modalities: ModalitiesOption = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Write one extraction's features and labels as numpy arrays."""
    call("cache_export", summaries.export_tables, **locals())
