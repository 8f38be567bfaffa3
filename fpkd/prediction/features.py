"""Features for turns that are in no cache: a run's own encoders, rebuilt from its record, and what they compute."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fpkd.cache.memo import FileMemo
from fpkd.core.devices import choose_device, fastest_precision
from fpkd.core.errors import FpkdError
from fpkd.core.features import Absent, Cause, Feature, Features
from fpkd.core.garbage import lasting_objects
from fpkd.core.log import Log, advancing, counted
from fpkd.core.modalities import HARMLESS, IMPORTED, Modality, Origin, describe_empty_cells
from fpkd.core.settings import import_class
from fpkd.core.turns import INPUTS, Indices, Turn
from fpkd.heads.run import Run
from fpkd.pipeline.encoders.checkpoints import CODE_VERSIONS, find_checkpoint, fingerprint
from fpkd.pipeline.faces.blazeface import require_face_support
from fpkd.pipeline.imported import GivenByName, Imported, by_name, read_imported
from fpkd.pipeline.plan import gather_inputs
from fpkd.pipeline.presets import SETTINGS, by_decoding, load_encoders
from fpkd.pipeline.workers.decoding import DecoderPool, warn_of_mixed_speakers
from fpkd.pipeline.workers.extractor import Extractor, Model

BYTES_IN_MEMORY = 16 * 2**20  # beyond this they go to a file with no name, which not even a crash leaves behind


class ComputedFeatures:
    """A `FeatureSource`. They wait in a temporary file, so that memory does not grow with a recording's length."""

    def __init__(self) -> None:
        self.keys: dict[Modality, Sequence[str | Absent]] = {}  # by turn
        self._file = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY)  # noqa: SIM115
        self._results: dict[tuple[Modality, str], int | Absent] = {}  # an offset in the file, or why there is none
        self._rows: dict[Modality, np.dtype[Any]] = {}

    def add(self, modality: Modality, key: str, result: Feature | Absent) -> None:
        if isinstance(result, Absent):
            self._results[modality, key] = result
            return
        values, mask = result.values, result.full_mask
        row = self._rows[modality] = np.dtype([("values", values.dtype, values.shape), ("mask", bool, mask.shape)])
        self._results[modality, key] = self._file.seek(0, os.SEEK_END)
        self._file.write(np.array((values, mask), row).data)

    def find(self, modality: Modality, turn: int) -> int | Absent:
        key = self.keys[modality][turn] if modality in self.keys else Absent(Cause.NOT_GIVEN)
        return self._results[modality, key] if isinstance(key, str) else key

    def read(self, modality: Modality, turns: Indices) -> Features | None:
        if modality not in self._rows:
            return None
        rows = np.zeros(len(turns), self._rows[modality])
        for row, turn in enumerate(turns):
            if isinstance(offset := self.find(modality, turn), int):
                self._file.seek(offset)
                rows[row] = np.frombuffer(self._file.read(rows.itemsize), rows.dtype)[0]
        return Features(rows["values"].copy(), rows["mask"].copy())

    def close(self) -> None:
        self._file.close()


class RunEncoders:
    """Each is rebuilt when it is first needed, and refused if it would give other features than the run's."""

    def __init__(self, run: Run, moved: str | Path | None, device: str) -> None:
        """`moved` is an encoders file that says where models in folders now are. It can change nothing else."""
        self._run, self._moved = run, moved
        self._settings = {
            modality: SETTINGS[origin.input].checked(origin.settings, str(run.folder), modality)
            for modality, origin in run.record.features.items()
            if origin.input != IMPORTED
        }
        # Faces come first: their decoder is the slowest to start, and does so while the first model's libraries load.
        groups = sorted(by_decoding(self._settings), key=lambda group: -INPUTS.index(self._settings[group[0]].input))
        self._groups = [(group, Extractor({}, device)) for group in groups]

    @property
    def sound_decoders(self) -> DecoderPool | None:
        return next((own.decoders for group, own in self._groups if self._settings[group[0]].input == "audio"), None)

    def close(self) -> None:
        for _, extractor in self._groups:
            extractor.decoders.close()

    def prepare(self, modalities: Collection[Modality]) -> None:
        """Downloads these encoders if need be, checks that they are the run's, and imports their code."""
        extractors = {modality: extractor for group, extractor in self._groups for modality in group}
        wanted = [m for m in self._settings if m in modalities and m not in extractors[m].models]
        for modality in wanted:
            extractors[modality].models[modality] = self._rebuilt(modality)
        for modality in wanted:
            with lasting_objects():
                import_class(extractors[modality].models[modality].checkpoint.encoder, "encoder")

    def encode(
        self,
        turns: Sequence[Turn],
        modalities: Iterable[Modality],
        into: ComputedFeatures,
        memo: FileMemo,
        log: Log,
        watch: Mapping[Modality, Callable[[str, Any], None]],
    ) -> None:
        """Each function in `watch` is shown the decoded inputs of its modality."""
        given = [m for m in modalities if m in self._settings and any(t.has(self._settings[m].input) for t in turns)]
        self.prepare(given)
        for group, extractor in self._groups:
            if not (inputs := {m: gather_inputs(turns, self._settings[m], memo, log) for m in group if m in given}):
                continue
            into.keys |= {modality: own.entries for modality, own in inputs.items()}
            sources = {modality: own.by_key for modality, own in inputs.items()}
            watcher = next(filter(None, map(watch.get, inputs)), None)
            with (
                contextlib.closing(extractor.features(sources, watcher)) as results,
                log.progress(", ".join(inputs), sum(map(len, sources.values())), wait=5) as bar,
            ):
                for result in advancing(bar, results):
                    into.add(*result)
            warn_of_mixed_speakers(extractor.decoders.take_mixed(), log)

    def _rebuilt(self, modality: Modality) -> Model:
        origin, settings = self._run.record.features[modality], self._settings[modality]
        stored = origin.fingerprint

        def refusal(why: str, advice: str) -> FpkdError:
            return FpkdError(
                f"Can't reproduce the {modality} features of {self._run.folder}: {why}.\n"
                f"{advice}. Or leave {modality} out with --modalities."
            )

        for step, version in CODE_VERSIONS[origin.input].items():
            if stored.get(step) != version and step not in HARMLESS:
                why = f"its {step} is version {stored.get(step)}, and this release of fpkd has version {version}"
                raise refusal(why, "Extract and fit again")
        if not stored["model"].startswith("local "):
            settings = settings.model_copy(update={"revision": stored["revision"]})
        elif self._moved and (moved := load_encoders(self._moved)[1].get(modality)):
            settings = settings.model_copy(update={"model": moved.model})
        elif not Path(settings.model).is_dir():
            advice = "Copy that model here, and name its folder in a TOML file given to --encoders"
            raise refusal(f"its encoder was in {settings.model}, which is not here", advice)
        if origin.input == "video":
            require_face_support()

        checkpoint = find_checkpoint(settings, FileMemo(None))
        # Emulating half precision would be slow, and float32 is nearer to it than the other half precision is.
        is_kept = checkpoint.is_large or stored["precision"] == fastest_precision(choose_device(self._run.device))
        precision = stored["precision"] if is_kept else "float32"
        if difference := origin.difference(
            Origin(fingerprint(checkpoint, settings, precision), settings.model_dump(), {})
        ):
            why = f"the {difference[0]} of {checkpoint.name} is {difference[2]}, and was {difference[1]}"
            raise refusal(why, "Restore the model that it was trained with, or extract and fit again")
        return Model(checkpoint, settings, precision)


def imported_for(
    run: Run, given: GivenByName | None, modalities: Collection[Modality], log: Log
) -> dict[Modality, Imported]:
    """Reads the features that are given, and says which of the run's imported modalities are not."""
    origins = {modality: origin for modality, origin in run.record.features.items() if origin.input == IMPORTED}
    imports = {}
    for modality, source in by_name(given).items():
        if modality not in origins:
            raise FpkdError(
                f"--features names {modality}, and the run's imported modalities are: {', '.join(origins) or 'none'}."
            )
        if source is not None and modality in modalities:
            origin = origins[modality]
            imported = imports[modality] = read_imported(modality, source).in_order_of(origin.fingerprint["columns"])
            if difference := origin.difference(imported.origin):
                name, ours, theirs = difference
                raise FpkdError(
                    f"{imported.source} does not fit the run's {modality}: {name} is {theirs} there, "
                    f"and {ours} in the run."
                )
    absent = [modality for modality in origins if modality in modalities and modality not in imports]
    if len(absent) == len(modalities):
        raise FpkdError(f"The run reads imported features alone. Give them with --features {absent[0]}=FILE.")
    for modality in absent:
        log.notice(
            f"The run's {modality} is absent from every turn, as it was imported. "
            f"Give it with --features {modality}=FILE."
        )
    return imports


def describe_rows(imports: Mapping[Modality, Imported], ids: Collection[str], log: Log) -> None:
    """The file may be that of a whole corpus, of which only some turns are predicted."""
    for modality, imported in imports.items():
        describe_empty_cells(modality, imported.only(ids).origin, log)
        unused = set(imported.ids).difference(ids)
        if ids and len(unused) == len(imported.ids):
            raise FpkdError(
                f"No id in {imported.source} is a turn's: its ids are like {imported.ids[0]!r}, "
                f"and the turns' like {min(ids)!r}."
            )
        if unused:
            log.notice(
                f"Not used, as no turn has their id: {counted(len(unused), 'row')} of {imported.source}, "
                f"such as {min(unused)!r}."
            )
