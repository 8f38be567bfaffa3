"""The options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Option

from fpkd.terminal.tables import Format

CACHE = Path("fpkd-cache")  # the cache package has this too, but importing it would load h5py for --help

CacheOption = Annotated[Path, Option(metavar="DIR", help="The cache's folder.")]
CorpusOption = Annotated[str, Option(metavar="NAME|FILE", help="iemocap, meld, or a manifest.")]
RootOption = Annotated[Path | None, Option(metavar="DIR", help="The corpus's folder, or that of a manifest's media.")]
EncodersOption = Annotated[
    str, Option(metavar="NAME|FILE", help="default, small, multilingual, paper, or a TOML file.")
]
WhichOption = Annotated[str | None, Option(metavar="NAME", help="Needed only if the cache has several.")]
DeviceOption = Annotated[str, Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
ModalitiesOption = Annotated[
    str | None, Option(metavar="LIST", help="Any of text,audio,video. All there are if unset.")
]
LabelMapOption = Annotated[
    str | None, Option(metavar="MAP", help="Merge, rename or ignore classes: excitement=happiness,fear=ignore.")
]
AllowMissingOption = Annotated[
    bool, Option("--allow-missing", help="Finish even if over 5% of turns have missing or unreadable files.")
]
TranscriberOption = Annotated[
    str | None, Option(metavar="MODEL", help="The Whisper that transcribes. openai/whisper-small if unset.")
]
LanguageOption = Annotated[str | None, Option(metavar="CODE", help="The spoken language, such as de. Heard if unset.")]
FormatOption = Annotated[Format, Option("--format", help="How to print the table.")]
JsonOption = Annotated[bool, Option("--json", help="Print one JSON object in place of the table.")]
DebugOption = Annotated[bool, Option("--debug", help="Show the traceback of an error.")]
