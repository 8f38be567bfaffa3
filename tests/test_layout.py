"""The stages stay apart."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support.commands import Ran

import fpkd

SOURCE = Path(fpkd.__file__).parent


def imports(folder):
    """Every module that the files in `folder` import, also inside functions."""
    found = {}
    for path in (SOURCE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    found.setdefault(prefix + alias.name, set()).add(path.relative_to(SOURCE).as_posix())
    assert found
    return found


@pytest.mark.parametrize(
    ("folder", "banned"),
    [
        ("core", ("fpkd.cache", "fpkd.pipeline", "fpkd.heads")),
        ("prediction", ("fpkd.reports", "fpkd.predictor")),
        ("cache", ("fpkd.pipeline", "fpkd.heads")),
        ("pipeline", ("fpkd.heads", "h5py")),
        ("heads", ("fpkd.pipeline", "h5py", "transformers", "mediapipe", "cv2", "av.")),
    ],
)
def test_imports_run_towards_the_cache(folder, banned):
    assert [name for name in imports(folder) if f"{name}.".startswith(banned)] == []


def test_no_imports_form_a_cycle():
    """Those inside functions and those for types count too."""
    modules = {".".join(("fpkd", *path.relative_to(SOURCE).with_suffix("").parts)) for path in SOURCE.rglob("*.py")}
    graph = graphlib.TopologicalSorter()
    for name, users in imports(".").items():
        if used := next((module for module in (name, name.rpartition(".")[0]) if module in modules), None):
            for user in users:
                graph.add("fpkd." + user.removesuffix(".py").replace("/", "."), used)
    assert len(list(graph.static_order())) > 50


def test_only_the_papers_parts_of_stage_2_name_audio_or_video():
    naming = {path.name for path in (SOURCE / "heads").rglob("*.py") if re.search('"(audio|video)"', path.read_text())}
    assert naming == {"fpkdnet.py", "published.py"}


def test_one_module_knows_mediapipe():
    users = {path for name, paths in imports(".").items() if name.startswith("mediapipe") for path in paths}
    assert users == {"pipeline/faces/blazeface.py"}


def test_help_imports_no_torch():
    ran = Ran("--help")
    assert "extract" in ran.out
    assert "typer" in ran.imported
    assert not ran.imported & {"torch", "numpy", "h5py"}


def test_encoders_import_without_the_media_libraries():
    code = "import sys; sys.modules.update(av=None, mediapipe=None, cv2=None)\n"
    code += "from fpkd.pipeline.encoders import audio, face, text"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
