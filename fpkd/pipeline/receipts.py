"""A receipt: all that a finished extraction depended on. While it holds, a rerun has nothing to plan or to write.

The corpus is read and the models are looked up in every run, so a receipt knows nothing of their formats.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import xxhash
from pydantic import TypeAdapter

from fpkd.cache.folder import Cache, is_cache
from fpkd.cache.index import Column
from fpkd.cache.memo import FileMemo, stamp_of
from fpkd.cache.shards import shards_in
from fpkd.core.features import Cause
from fpkd.core.files import content_hash, digest, write_json
from fpkd.core.machine import library_versions
from fpkd.core.modalities import Modality
from fpkd.pipeline.corpora.corpus import Corpus
from fpkd.pipeline.encoders.checkpoints import Checkpoint, find_checkpoint, fingerprint
from fpkd.pipeline.plan import LIBRARIES, Plan
from fpkd.pipeline.presets import Encoders, ModelSettings

RETRIED = (Cause.UNREADABLE, Cause.DECODER_FAILED)  # these may pass with no change to the file


@dataclass(frozen=True)
class Receipt:
    """Hashes, and what the rerun has to report."""

    request: str
    index: str
    absences: str | None
    models: dict[Modality, str]
    shards: dict[str, str]  # by store
    causes: dict[Modality, dict[str, int]]
    notices: list[str]


class Receipts:
    """Made before any media file is hashed, so that one which changes meanwhile breaks the receipt."""

    def __init__(self, cache: Cache, names: tuple[str, str], command: str, corpus: Corpus, encoders: Encoders) -> None:
        self._cache, self._names, self._encoders = cache, names, encoders
        self._path, self._absences = cache.receipt(*names), cache.absence_list(*names, check=False)
        inputs = sorted({settings.input for settings in encoders.values()} - {"text"})
        paths = dict.fromkeys(clip.path for turn in corpus.turns for kind in inputs if (clip := turn.clip(kind)))
        self._request = digest(
            [
                command,
                {name: [own.input, own.model_dump(), sorted(own.model_fields_set)] for name, own in encoders.items()},
                xxhash.xxh3_128_hexdigest(TypeAdapter(Corpus).dump_json(corpus)),
                _stamps(paths),
                library_versions(*LIBRARIES),
                [content_hash(file) for file in sorted(Path(__file__).parents[1].rglob("*.py"))],
            ]
        )

    def valid(self, memo: FileMemo) -> Receipt | None:
        """None also where an extraction has something to tidy: a draft, or a shard that is marked as damaged."""
        cache = self._cache
        with suppress(OSError, ValueError, TypeError, KeyError):  # it only saves time
            checksum, content = TypeAdapter(tuple[str, Receipt]).validate_json(self._path.read_bytes())
            if (
                checksum == digest(vars(content))
                and content.request == self._request
                and content.index == content_hash(cache.index_path(*self._names))
                and content.absences == self._absences_hash()
                and is_cache(cache.folder)
                and not (cache.marked() or any(draft.names == self._names for draft in cache.drafts()))
                and all(own == _stamps(shards_in(cache.features / store)) for store, own in content.shards.items())
                and all(
                    own == _model(find_checkpoint(self._encoders[m], memo), self._encoders[m])
                    for m, own in content.models.items()
                )
            ):
                return content
        return None

    def write(
        self, index: str, plans: Mapping[Modality, Plan], columns: Mapping[Modality, Column], notices: list[str]
    ) -> None:
        """`index` is the hash of what was published. There is no receipt for what a rerun would look at again."""
        causes = {modality: column.causes for modality, column in columns.items()}
        if columns.keys() <= plans.keys() and not any(cause in own for own in causes.values() for cause in RETRIED):
            models = {m: _model(plan.checkpoint, self._encoders[m]) for m, plan in plans.items()}
            # As each was when it was read, so that later damage breaks the receipt.
            shards = {plan.store.folder.name: digest(plan.store.stamps) for plan in plans.values()}
            receipt = vars(Receipt(self._request, index, self._absences_hash(), models, shards, causes, notices))
            write_json(self._path, [digest(receipt), receipt])

    def _absences_hash(self) -> str | None:
        return content_hash(self._absences) if self._absences.exists() else None


def _model(checkpoint: Checkpoint, settings: ModelSettings) -> str:
    return digest([fingerprint(checkpoint, settings, ""), checkpoint.defaults])


def _stamps(paths: Iterable[str | Path]) -> str:
    def stamp(path: str | Path) -> str:
        try:
            return stamp_of(path)
        except (OSError, ValueError) as error:  # the second for a name that no file can have
            return type(error).__name__

    return digest(list(map(stamp, paths)))
