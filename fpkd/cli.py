"""The commands: parse, call, print. Each imports its stage when it runs, which keeps `--help` quick."""

import atexit
import gc
import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from fpkd.core.machine import library_versions
from fpkd.terminal import scores, summaries
from fpkd.terminal.cache_commands import cache_app
from fpkd.terminal.commands import (
    CACHE,
    AllowMissingOption,
    CacheOption,
    ColumnsOption,
    Command,
    CorpusOption,
    DatasetsOption,
    DebugOption,
    DeviceOption,
    EncodersOption,
    FeaturesOption,
    FormatOption,
    JsonOption,
    LabelMapOption,
    LanguageOption,
    MicroWithoutOption,
    ModalitiesOption,
    RootOption,
    Tables,
    TargetOption,
    TranscriberOption,
    WhichOption,
    call,
    keep_freed_memory,
    plain_errors,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(cache_app, name="cache")


def _show_version(asked: bool) -> None:
    if asked:
        print("fpkd", library_versions("fpkd").get("fpkd", "from source"))
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Recognise emotion in conversation from words, voice and face: extract once, then fit as often as you like."""


@app.command(cls=Command)
def extract(
    dataset: CorpusOption,
    root: RootOption = None,
    columns: ColumnsOption = None,
    cache: CacheOption = CACHE,
    encoders: EncodersOption = "default",
    modalities: ModalitiesOption = None,
    features: FeaturesOption = None,
    protocol: Annotated[
        str | None,
        Option(metavar="NAME", help="IEMOCAP: 6-class (default) or 4-class. MELD: emotion (default) or sentiment."),
    ] = None,
    name: Annotated[str | None, Option(help="A name for this dataset in the cache, for fit --dataset.")] = None,
    transcribe: Annotated[
        bool, Option("--transcribe", help="Transcribe turns that have sound and no text, with Whisper.")
    ] = False,
    transcriber: TranscriberOption = None,
    language: LanguageOption = None,
    device: Annotated[
        str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps. Several GPUs: cuda:0,cuda:1.")
    ] = "auto",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Extract on this Dask cluster. Its workers must see the same files.")
    ] = None,
    precision: Annotated[str, Option(metavar="NAME", help="auto, float32, bfloat16 or float16.")] = "auto",
    meld_clips: Annotated[
        str,
        Option(
            metavar="RULE",
            help="Some MELD test clips come in two cuts. matching: take the one "
            "that fits the CSV's times. plain: take the usual file.",
        ),
    ] = "matching",
    allow_missing: AllowMissingOption = False,
    check: Annotated[
        bool, Option("--check", help="Download the models, check paths and disk space, and stop.")
    ] = False,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Run the frozen encoders over a corpus, and cache their features."""
    call("extract", summaries.extraction_tables, **locals())


def _add_training_command(function: str, tables: Tables, summary: str, *, has_trials: bool = False) -> None:
    """`fit`, `ablate` and `sweep` take the same options."""

    def command(
        dataset: DatasetsOption = None,
        encoders: WhichOption = None,
        cache: CacheOption = CACHE,
        trials: Annotated[
            int | None,
            Option(
                metavar="N",
                hidden=not has_trials,
                help="The total number of trials, counting those already done (default 30).",
            ),
        ] = None,
        target: TargetOption = None,
        task: Annotated[
            str | None,
            Option(metavar="NAME", help="classes, tags or scores. By default, what the target's values show."),
        ] = None,
        select: Annotated[
            str | None,
            Option(
                metavar="METRIC", help="What dev is judged by. By default weighted_f1, or macro_f1 for tags, or ccc."
            ),
        ] = None,
        micro_without: MicroWithoutOption = None,
        head: Annotated[
            str | None,
            Option(metavar="NAME", help="fpkd (default), paper, linear, concat, dialoguernn or package.module:Class."),
        ] = None,
        modalities: ModalitiesOption = None,
        teacher: Annotated[
            str | None, Option(metavar="NAME", help="The modality that the others are distilled from (default text).")
        ] = None,
        seeds: Annotated[
            int | None, Option(metavar="N", help="How many times to train, each from another random seed (default 3).")
        ] = None,
        folds: Annotated[int | None, Option(metavar="N", help="Cross-validate over speaker-disjoint folds.")] = None,
        group_by: Annotated[
            str | None,
            Option(metavar="COLUMN", help="Split by this column and not by speaker. dataset leaves one corpus out."),
        ] = None,
        label_map: LabelMapOption = None,
        later_turns: Annotated[bool | None, Option("--later-turns", help="Let the head see later turns too.")] = None,
        config: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of settings.")] = None,
        assignments: Annotated[
            list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting, such as beta=0. Repeatable.")
        ] = None,
        out: Annotated[
            Path | None, Option(metavar="DIR", help="A new folder for the result. By default one under runs/.")
        ] = None,
        device: DeviceOption = "auto",
        form: FormatOption = "terminal",
        as_json: JsonOption = False,
        debug: DebugOption = False,
    ) -> None:
        from fpkd.heads.settings import parse_assignments

        keep_freed_memory()
        options: dict[str, object] = {"head": head, "modalities": modalities, "teacher": teacher, "seeds": seeds}
        options |= {
            "target": ",".join(target or ()) or None,
            "task": task,
            "select": select,
            "micro_without": micro_without,
            "folds": folds,
        }
        options |= {"group_by": group_by, "label_map": label_map or None, "later_turns": later_turns, "trials": trials}
        with plain_errors(debug):
            settings = parse_assignments(assignments or [], {name: v for name, v in options.items() if v is not None})
        where = {"dataset": dataset, "encoders": encoders, "cache": cache, "config": config, "out": out}
        call(function, tables, form=form, as_json=as_json, debug=debug, device=device, **where, **settings)

    app.command(function, cls=Command, description=summary)(command)


_add_training_command("fit", scores.fit_tables, "Train and score a head on cached features.")
_add_training_command("ablate", scores.ablation_tables, "Fit without each modality, FPA, distillation and context.")
_add_training_command(
    "sweep",
    scores.sweep_tables,
    "Search for the settings that score best on dev. Run it again to resume.",
    has_trials=True,
)


@app.command(cls=Command)
def compare(
    runs: Annotated[list[Path], Argument(help="Run folders. The first is the reference.")],
    split: Annotated[str | None, Option(metavar="NAME", help="test (default) or dev.")] = None,
    metric: Annotated[
        str | None, Option(metavar="NAME", help="Of the differences. By default the first run's --select.")
    ] = None,
    form: FormatOption = "terminal",
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Give the differences between runs, with 95% intervals."""
    call(
        "compare", scores.comparison_tables, *runs, split=split, metric=metric, form=form, as_json=as_json, debug=debug
    )


@app.command(cls=Command)
def runs(
    folder: Annotated[Path, Argument(help="The folder that holds the runs.")] = Path("runs"),
    form: FormatOption = "terminal",
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """List the runs, with their data, head, changed settings and scores."""
    call("runs", scores.run_tables, **locals())


@app.command(cls=Command)
def evaluate(
    run: Annotated[Path, Argument(help="A run folder.")],
    dataset: Annotated[list[str], Option(metavar="NAME", help="A dataset in the cache. Repeatable.")],
    encoders: WhichOption = None,
    cache: CacheOption = CACHE,
    split: Annotated[
        str | None,
        Option(metavar="NAME", help="train, dev, test or all. By default test, or all if there is no test split."),
    ] = None,
    modalities: ModalitiesOption = None,
    target: Annotated[
        str | None, Option(metavar="COLUMNS", help="The columns with the truth. By default those of the run.")
    ] = None,
    label_map: LabelMapOption = None,
    micro_without: MicroWithoutOption = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="A new folder for the predictions.")] = None,
    device: DeviceOption = "auto",
    form: FormatOption = "terminal",
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Score a trained run on a cached dataset."""
    call("evaluate", scores.evaluation_tables, **locals())


@app.command(cls=Command)
def predict(
    run: Annotated[Path, Argument(help="A run folder.")],
    source: Annotated[
        Path,
        Argument(metavar="INPUT", help="A recording, a folder, a manifest, an ELAN file, a TextGrid or subtitles."),
    ],
    subtitles: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The recording's subtitles or transcript: SRT, WebVTT, ELAN, TextGrid, or a meeting tool's export.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write the predictions to a .csv, .jsonl, .vtt, .eaf, .TextGrid or .html file."),
    ] = None,
    text: Annotated[str | None, Option(metavar="WORDS", help="What is said in a clip of one turn.")] = None,
    one_turn: Annotated[
        bool, Option("--one-turn", help="Treat each recording as one turn, however long it is.")
    ] = False,
    channels: Annotated[
        str,
        Option(
            metavar="HOW",
            help="split: each stereo channel is one speaker. mix: mix to mono. auto: split if they sound separate.",
        ),
    ] = "auto",
    transcribe: Annotated[
        bool | None,
        Option(
            help="Transcribe turns that have no text. By default, only if no turn has any "
            "or the run was trained on Whisper's words."
        ),
    ] = None,
    transcriber: TranscriberOption = None,
    language: LanguageOption = None,
    modalities: ModalitiesOption = None,
    features: FeaturesOption = None,
    root: RootOption = None,
    columns: ColumnsOption = None,
    allow_missing: AllowMissingOption = False,
    fold: Annotated[int | None, Option(metavar="N", help="Use only this fold's heads, not the mean of all.")] = None,
    seed: Annotated[int | None, Option(metavar="N", help="Use only this seed's heads, not the mean of all.")] = None,
    encoders: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="If the run's encoders were in folders that have moved: an encoders file with their new places.",
        ),
    ] = None,
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Label each turn of a new recording with a trained run."""
    keep_freed_memory()
    call("predict", summaries.prediction_tables, **locals())


@app.command(cls=Command)
def report(
    run: Annotated[Path, Argument(help="A run folder.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="An .html file. By default report.html in the run's folder.")
    ] = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Write a run's scores, curves and mistakes as one HTML page."""
    call("report", summaries.report_tables, **locals())


@app.command(cls=Command)
def faces(
    dataset: CorpusOption,
    root: RootOption = None,
    columns: ColumnsOption = None,
    encoders: EncodersOption = "default",
    turns: Annotated[int, Option(metavar="N", help="How many turns to show, spread over the data.")] = 40,
    out: Annotated[Path, Option(metavar="FILE", help="An .html file.")] = Path("faces.html"),
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Write a contact sheet of the face crops, to check them before a long extraction."""
    call("faces", summaries.faces_tables, **locals())


@app.command(cls=Command)
def demo(
    folder: Annotated[Path, Option(metavar="DIR", help="For the demo's corpus, cache and runs.")] = Path("fpkd-demo"),
    encoders: Annotated[
        str, Option(metavar="NAME|FILE", help="A preset or an encoders file, as for extract.")
    ] = "small",
    device: DeviceOption = "auto",
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Generate a small corpus, run extract and fit on it, and predict a new dialogue."""
    call("demo", scores.demo_tables, **locals())


def main() -> None:
    # By default torch's idle threads spin 30 times as long, on cores that the decoders or other jobs could use.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # A job's time limit then ends the run as Ctrl-C does, with the features in hand written out.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # torch and transformers make a million objects that last. Searching them for garbage took a second while they
    # were imported, and another on the way out. Young garbage is collected as often as ever.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a job's locale may be ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="fpkd")
