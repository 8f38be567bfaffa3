"""What `predict` prints."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from fpkd.reporter import counted
from fpkd.terminal.summaries import masked_lines
from fpkd.terminal.tables import Cell, Table

if TYPE_CHECKING:
    from fpkd.prediction.results import Prediction

NO_LABEL = "(no label)"
LANGUAGE = "Whisper's, from"


def prediction_tables(result: Prediction) -> list[Table]:
    """Every turn or, where they went to a file, how many have each emotion."""
    turns = result.turns
    dialogues = len({turn.dialogue for turn in turns})
    if result.out:
        table = Table(["emotion", "turns"], Counter(turn.emotion or NO_LABEL for turn in turns).most_common())
    else:
        rows: list[list[Cell]] = [
            [
                *(turn.id, _time(turn.start), _time(turn.end), turn.speaker or None, turn.emotion or NO_LABEL),
                *(turn.confidence, "+".join(turn.modalities), turn.transcribed_from, turn.text or None),
            ]
            for turn in turns
        ]
        table = Table(["id", "start", "end", "speaker", "emotion", "confidence", "modalities", LANGUAGE, "text"], rows)
    table.above = [f"{result.run}: {counted(len(turns), 'turn')} in {counted(dialogues, 'dialogue')}"]
    table.below = masked_lines({m: Counter(t.masked[m] for t in turns if m in t.masked) for m in result.modalities})
    table.below += [f"Left out {name}: {why}" for name, why in result.failed.items()]
    table.below += [f"Wrote {result.out}"] if result.out else []
    return [table]


def _time(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes}:{tenths / 10:04.1f}"
