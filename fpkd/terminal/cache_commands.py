"""The commands under `fpkd cache`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from fpkd.terminal import summaries
from fpkd.terminal.commands import (
    CACHE,
    CacheOption,
    Command,
    DebugOption,
    JsonOption,
    ModalitiesOption,
    WhichOption,
    call,
)

DeleteOption = Annotated[bool, Option("--delete", help="Delete. Without this, only show what would go.")]

cache_app = typer.Typer(
    no_args_is_help=True, description="Look into the cache, check it, delete from it or export from it."
)


@cache_app.command(cls=Command)
def info(cache: CacheOption = CACHE, as_json: JsonOption = False, debug: DebugOption = False) -> None:
    """List the extractions in the cache, with their models, coverage and size."""
    call("cache_info", summaries.cache_tables, **locals())


@cache_app.command(cls=Command)
def verify(cache: CacheOption = CACHE, as_json: JsonOption = False, debug: DebugOption = False) -> None:
    """Check every byte of the shards and indexes. The next extract recomputes what is damaged."""
    call("cache_verify", summaries.verification_tables, **locals())


@cache_app.command(cls=Command)
def prune(
    cache: CacheOption = CACHE, delete: DeleteOption = False, as_json: JsonOption = False, debug: DebugOption = False
) -> None:
    """Show, or delete, the features that no extraction uses."""
    call("cache_prune", summaries.pruning_tables, **locals())


@cache_app.command(cls=Command)
def forget(
    speaker: Annotated[
        str | None, Option(metavar="NAME", help="The speaker to forget. Letter case does not matter.")
    ] = None,
    dialogue: Annotated[str | None, Option(metavar="NAME", help="The dialogue to forget.")] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME", help="Forget them in this dataset only. By default in all.")
    ] = None,
    cache: CacheOption = CACHE,
    runs: Annotated[Path, Option(metavar="DIR", help="Where to look for runs to refit.")] = Path("runs"),
    delete: DeleteOption = False,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Show, or delete, all that the cache holds of a speaker or a dialogue, and list the runs to refit."""
    call("cache_forget", summaries.forgetting_tables, **locals())


@cache_app.command(cls=Command)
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
