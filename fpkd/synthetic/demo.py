"""`fpkd demo`: both stages, for real, on a corpus that it generates."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from fpkd.heads.fit import FitResult, fit
from fpkd.heads.runs import free_name
from fpkd.pipeline.extract import ExtractResult, extract
from fpkd.pipeline.faces.support import require_face_support
from fpkd.reporter import Reporter


@dataclass(frozen=True)
class DemoResult:
    extract: ExtractResult
    fit: FitResult
    caveat: str = (
        "These scores describe synthetic data: written dialogues, synthesised sound and drawn faces. "
        "They show that fpkd works here, and say nothing of how well it reads people."
    )


def demo(
    folder: str | Path = "fpkd-demo", *, encoders: str | Path = "small", device: str = "auto", quiet: bool = False
) -> DemoResult:
    """Keeps its corpus, cache and runs in `folder`, and reuses the first two when run again."""
    require_face_support()
    from fpkd.synthetic.iemocap import write_iemocap  # it draws with OpenCV

    folder = Path(folder).expanduser()
    corpus, cache = folder / "synthetic-iemocap", folder / "cache"
    if not corpus.exists():
        Reporter(quiet=quiet).notice(f"Generating a synthetic corpus in {corpus}.")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            write_iemocap(Path(scratch, "corpus"))
            Path(scratch, "corpus").rename(corpus)
    extracted = extract("iemocap", root=corpus, cache=cache, encoders=encoders, name="demo", device=device, quiet=quiet)
    out = free_name(folder / "runs", "demo")
    return DemoResult(extracted, fit("demo", encoders=encoders, cache=cache, out=out, device=device, quiet=quiet))
