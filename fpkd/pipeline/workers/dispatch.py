"""Having plans carried out, on this machine or on a cluster."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from fpkd.core.features import Absent
from fpkd.core.log import Log
from fpkd.core.modalities import Modality
from fpkd.pipeline.plan import Plan
from fpkd.pipeline.workers.decoding import warn_of_mixed_speakers

if TYPE_CHECKING:
    from fpkd.pipeline.workers.cluster import Cluster
    from fpkd.pipeline.workers.worker import Devices


class Workers:
    """It imports torch, or joins the cluster, only once there is work. An unchanged rerun does neither."""

    def __init__(self, device: str, scheduler: str | None, log: Log) -> None:
        self._device, self._scheduler, self._log = device, scheduler, log
        self._joined: Devices | Cluster | None = None
        self.soundprints: dict[str, str] = {}  # by key, of the sound that they have encoded

    def fastest_precision(self) -> str:
        return self._workers().fastest_precision()

    def compute(self, plans: Mapping[Modality, Plan]) -> dict[str, Absent]:
        """Fills the stores of plans that share one decoding. Returns the failures that may pass."""
        from fpkd.pipeline.workers.extractor import Model
        from fpkd.pipeline.workers.worker import Chunk

        chunk = Chunk(
            {m: Model(plan.checkpoint, plan.settings, plan.precision) for m, plan in plans.items()},
            {m: dict(plan.store.fingerprint) for m, plan in plans.items()},
            next(iter(plans.values())).store.folder.parent.absolute(),
            {key: source for plan in plans.values() for key, source in plan.todo.items()},
        )
        workers = self._workers()
        for line in workers.describe():
            self._log.notice(line)
        with self._log.progress(", ".join(plans), len(chunk.sources)) as bar:
            outcome = workers.fill(chunk, bar.update)
        warn_of_mixed_speakers(outcome.mixed, self._log)
        self.soundprints |= outcome.soundprints
        return outcome.failures

    def close(self) -> None:
        if self._joined:
            self._joined.close()

    def _workers(self) -> "Devices | Cluster":
        from fpkd.pipeline.workers.cluster import Cluster
        from fpkd.pipeline.workers.worker import Devices

        if not self._joined:
            where = self._scheduler
            self._joined = Cluster(where, self._device, self._log) if where else Devices(self._device)
        return self._joined
