"""Writing a page: where it may go, and what keeps it from reaching the network."""

import base64
import hashlib
import os
from pathlib import Path
from typing import Any

import jinja2

from fpkd.cache.files import published
from fpkd.errors import FpkdError
from fpkd.reporter import counted

TEMPLATES = Path(__file__).with_name("templates")
SIGNATURE = '<!doctype html>\n<html lang="en" data-written-by="fpkd">\n'
FACELESS_FOLDERS = {"cache": ("fpkd-cache.json",), "run": ("run.json", "weights")}  # each known by what it holds


def require_page_path(path: Path, *, faces: bool = False) -> None:
    """A page may replace an earlier page and nothing else. One with `faces` stays out of caches and runs."""
    if path.suffix.lower() != ".html":
        raise FpkdError(f"A page's name must end in .html, and {path} does not. Give --out another name.")
    if os.path.lexists(path) and not _is_page(path):
        raise FpkdError(f"{path} already exists, and is not a page that fpkd wrote. Give --out another name.")
    for folder in (path.parent.resolve() / path.name).parents if faces else ():
        for kind, names in FACELESS_FOLDERS.items():
            if all((folder / name).exists() for name in names):
                raise FpkdError(
                    f"{path} would put pictures of faces into the {kind} {folder}, which people copy and share. "
                    "Give --out a place outside it."
                )


def render(template: str, path: Path, *, script: str | None = None, **values: Any) -> None:
    """`script` names the only code that the page may run. It may then play local files too."""
    policy = "default-src 'none'; base-uri 'none'; form-action 'none'; img-src data:; style-src 'unsafe-inline'"
    code = (TEMPLATES / script).read_text(encoding="utf-8") if script else ""
    if code:
        digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'; media-src 'self' file:"
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {"counted": counted, "clock": clock, "number": number}
    # A file's name may hold bytes that are no UTF-8.
    with published(path) as temporary, temporary.open("w", encoding="utf-8", errors="replace", newline="") as file:
        file.write(SIGNATURE)
        file.writelines(environment.get_template(template).generate(policy=policy, code=code, **values))


def clock(seconds: float) -> str:
    """As `1:05` or `1:02:05`."""
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def number(value: float, decimals: int = 0) -> str:
    return f"{value:z,.{decimals}f}"


def _is_page(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE.encode()
