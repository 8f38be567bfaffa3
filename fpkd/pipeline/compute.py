"""Having a plan carried out, on this machine or on a cluster."""

from typing import TYPE_CHECKING

from fpkd.cache.features import Absent
from fpkd.pipeline.decoding import tell_blended
from fpkd.pipeline.plan import Plan
from fpkd.reporter import Reporter

if TYPE_CHECKING:
    from fpkd.pipeline.cluster import Cluster
    from fpkd.pipeline.local import Devices


class Crew:
    """It imports torch, or joins the cluster, only once there is work. An unchanged rerun does neither."""

    def __init__(self, device: str, scheduler: str | None, reporter: Reporter) -> None:
        self._device, self._scheduler, self._reporter = device, scheduler, reporter
        self._joined: Devices | Cluster | None = None

    def fastest_precision(self) -> str:
        return self._workers().fastest_precision()

    def compute(self, plan: Plan) -> dict[str, Absent]:
        """Fills the plan's store. Returns the failures that may pass, which are tried again next time."""
        from fpkd.pipeline.worker import Lot

        store, workers = plan.store, self._workers()
        lot = Lot(plan.checkpoint, plan.settings, dict(store.fingerprint), store.folder.parent.absolute(), plan.todo)
        with self._reporter.progress(plan.checkpoint.modality, len(plan.todo)) as bar:
            outcome = workers.fill(lot, bar.update)
        tell_blended(outcome.blended, self._reporter)
        return outcome.failures

    def close(self) -> None:
        if self._joined:
            self._joined.close()

    def _workers(self) -> "Devices | Cluster":
        from fpkd.pipeline.cluster import Cluster
        from fpkd.pipeline.local import Devices

        if not self._joined:
            where = self._scheduler
            self._joined = Cluster(where, self._device, self._reporter) if where else Devices(self._device)
        return self._joined
