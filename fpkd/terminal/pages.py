"""What the commands that write a page print."""

from collections.abc import Mapping
from typing import Any

from fpkd.reporter import counted
from fpkd.terminal.tables import Table


def report_tables(result: Mapping[str, Any]) -> list[Table]:
    return [Table([], [], [f"Wrote {result['file']}"])]


def faces_tables(result: Mapping[str, Any]) -> list[Table]:
    above = f"Wrote {result['file']}: {counted(result['turns'], 'turn')}, {result['with_face']:,} with a face"
    return [Table(["no face", "turns"], list(result["masked"].items()), [above])]
