"""From turns to their emotions: the run's encoders, then its heads, and what moved each prediction."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fpkd.cache.memo import FileMemo
from fpkd.core.features import Absent
from fpkd.core.log import Log
from fpkd.core.modalities import Modality
from fpkd.core.turns import LANGUAGE_COLUMN, Turn
from fpkd.heads.predictions import DECIMALS, Explanation, FaceView, PredictedTurn
from fpkd.heads.run import Run
from fpkd.pipeline.imported import Imported
from fpkd.pipeline.inputs import FaceStrip
from fpkd.prediction.features import ComputedFeatures, RunEncoders


def label_turns(
    run: Run,
    encoders: RunEncoders,
    turns: Sequence[Turn],
    modalities: Sequence[Modality],
    imports: Mapping[Modality, Imported],
    memo: FileMemo,
    log: Log,
    *,
    explain: bool,
) -> list[PredictedTurn]:
    task, crops = run.task, dict[str, list[bytes | None]]()

    def keep(key: str, strip: FaceStrip) -> None:
        from fpkd.pipeline.faces.crops import jpegs  # only faces need OpenCV

        crops[key] = jpegs(strip)

    face = next((m for m in modalities if explain and run.record.features[m].input == "video"), None)
    with contextlib.closing(ComputedFeatures()) as features:
        encoders.encode(turns, modalities, features, memo, log, {face: keep} if face else {})
        for modality, imported in imports.items():
            features.keys[modality], rows = imported.match(turns)
            for key, row in rows.items():
                features.add(modality, key, row)
        whole = run.predict(turns, features, attention=explain)
        without = {
            m: run.predict(turns, features, modalities=set(modalities) - {m}).mean for m in features.keys if explain
        }

    def explained(number: int, had: list[Modality]) -> Explanation:
        views = []
        if face in had:
            own = crops[str(features.keys[face][number])]
            weights = whole.attention[face][number].tolist() if face in whole.attention else []
            weights = weights if len(weights) == len(own) else [None] * len(own)
            views = [FaceView(crop, frame) if crop else None for crop, frame in zip(own, weights, strict=True)]
        falls = {m: round(task.influence(whole.mean[number], without[m][number]), DECIMALS) for m in had}
        return Explanation(falls, views)

    def described(number: int, turn: Turn) -> PredictedTurn:
        absent = {m: str(own.cause) for m in modalities if isinstance(own := features.find(m, number), Absent)}
        had = [modality for modality in modalities if modality not in absent]
        found = PredictedTurn.of(turn, task.predicted(whole.mean[number].tolist()) if had else {}, had)
        given = {"label": turn.label_cell or turn.label, "split": turn.split}
        extra = {name: value for name, value in given.items() if value} | found.extra
        return replace(
            found,
            masked=absent,
            transcribed_from=extra.pop(LANGUAGE_COLUMN, None) or None,
            extra=extra,
            explanation=explained(number, had) if explain and had else None,
        )

    return [described(number, turn) for number, turn in enumerate(turns)]
