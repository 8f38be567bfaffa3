"""From turns to their emotions: the run's encoders, then its heads."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fpkd.cache.features import Absent, Cause
from fpkd.cache.memo import FileMemo
from fpkd.cache.turn import Modality, Turn
from fpkd.devices import choose_device
from fpkd.heads.ensemble import Ensemble, Verdict
from fpkd.heads.runs import Run
from fpkd.pipeline.decoding import tell_blended
from fpkd.pipeline.extractor import Extractor
from fpkd.pipeline.inputs import FaceStrip
from fpkd.pipeline.plan import gather_inputs
from fpkd.pipeline.transcription import LANGUAGE_COLUMN
from fpkd.prediction.encoders import rebuild
from fpkd.prediction.results import Explanation, FaceView, PredictedTurn
from fpkd.prediction.spool import Spool
from fpkd.reporter import Reporter, advancing

DECIMALS = 6

Crops = list[bytes | None]  # a turn's face by frame, as JPEG


class Labeller:
    def __init__(
        self, run: Run, device: str, fold: int | None, seed: int | None, encoders: str | Path | None = None
    ) -> None:
        self._run, self._device, self._encoders = run, device, encoders
        self._ensemble = Ensemble(run, choose_device(device), fold, seed)
        self.extractors: dict[Modality, Extractor] = {}

    def prepare(self, modalities: Iterable[Modality]) -> None:
        """Downloads these encoders if need be, and checks that they are the run's."""
        for modality in modalities:
            if modality not in self.extractors:
                self.extractors[modality] = rebuild(self._run, modality, self._encoders, self._device)

    def label(
        self, turns: Sequence[Turn], modalities: Sequence[Modality], reporter: Reporter, *, explain: bool
    ) -> list[PredictedTurn]:
        given = [m for m in modalities if any(_has(turn, m) for turn in turns)]
        self.prepare(given)
        crops: dict[str, Crops] = {}
        memo = FileMemo(None)  # a video is hashed once for both its sound and its face
        with contextlib.ExitStack() as stack:
            spools = {}
            for modality in given:
                spool = self._encode(modality, turns, memo, crops if explain else None, reporter)
                spools[modality] = stack.enter_context(contextlib.closing(spool))
            labelled = {}
            for verdict in self._ensemble.verdicts(
                turns, lambda places: {m: spool.read(places) for m, spool in spools.items()}, explain=explain
            ):
                place = verdict.place
                entries = {m: spools[m].entries[place] if m in spools else Absent(Cause.NOT_GIVEN) for m in modalities}
                face = entries.get("video")
                faces = (crops[face] if isinstance(face, str) else []) if explain else None
                labelled[place] = self._described(turns[place], entries, verdict, faces)
        return [labelled[place] for place in range(len(turns))]

    def _encode(
        self,
        modality: Modality,
        turns: Sequence[Turn],
        memo: FileMemo,
        crops: dict[str, Crops] | None,
        reporter: Reporter,
    ) -> Spool:
        def keep(key: str, strip: FaceStrip) -> None:
            from fpkd.reports.pictures import jpeg

            assert crops is not None
            crops[key] = [jpeg(crop) if seen else None for crop, seen in zip(*strip, strict=True)]

        extractor = self.extractors[modality]
        inputs = gather_inputs(modality, turns, extractor.settings, memo, reporter)
        watch = keep if modality == "video" and crops is not None else None
        with (
            contextlib.closing(extractor.features(inputs.by_key, watch)) as results,
            reporter.progress(modality, len(inputs.by_key), wait=5) as bar,
        ):
            spool = Spool(inputs.entries, advancing(bar, results))
        tell_blended(extractor.decoders.take_blended(), reporter)
        return spool

    def _described(
        self, turn: Turn, entries: Mapping[Modality, str | Absent], verdict: Verdict, crops: Crops | None
    ) -> PredictedTurn:
        had = [modality for modality, entry in entries.items() if isinstance(entry, str)]
        classes, best = self._ensemble.classes, int(verdict.probabilities.argmax())
        probabilities = dict(zip(classes, verdict.probabilities.astype(float).round(DECIMALS).tolist(), strict=True))
        explanation = None
        if crops is not None and had:
            weights = [None] * len(crops) if verdict.face_weights is None else verdict.face_weights.tolist()
            explanation = Explanation(
                {m: round(float(verdict.probabilities[best] - verdict.without[m][best]), DECIMALS) for m in had},
                [FaceView(crop, own) if crop else None for crop, own in zip(crops, weights, strict=False)],
            )
        clip, extra = turn.video or turn.audio, dict(turn.extra)
        is_cut = clip and (clip.start or clip.end)
        return PredictedTurn(
            id=turn.id,
            dialogue=turn.dialogue,
            speaker=turn.speaker,
            start=clip.start if clip and is_cut else None,
            end=clip.end if clip else None,
            text=turn.text,
            emotion=classes[best] if had else None,
            confidence=probabilities[classes[best]] if had else None,
            probabilities=probabilities if had else {},
            modalities=had,
            masked={m: str(entry.cause) for m, entry in entries.items() if isinstance(entry, Absent)},
            transcribed_from=extra.pop(LANGUAGE_COLUMN, None) or None,
            file=clip.path or None if clip else None,
            extra=({"label": turn.label} if turn.label else {}) | ({"split": turn.split} if turn.split else {}) | extra,
            explanation=explanation,
        )


def _has(turn: Turn, modality: Modality) -> bool:
    return bool(turn.text if modality == "text" else (clip := turn.clip(modality)) and clip.path)
