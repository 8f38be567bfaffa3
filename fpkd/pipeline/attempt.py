"""One attempt at an extraction, and the draft that stands for it in the cache."""

import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

from fpkd.cache.drafts import new_draft
from fpkd.cache.folder import Cache
from fpkd.cache.index import Index, Source
from fpkd.cache.turn import Modality, Turn
from fpkd.pipeline.plan import Plan


class Attempt:
    """The draft outlasts a kill, a signal, and any error once a feature has been stored. A check has none."""

    def __init__(
        self, cache: Cache, names: tuple[str, str], source: Source, modalities: Iterable[Modality], command: str | None
    ) -> None:
        self._index = Index(*names, source, [], {}, command)
        self._path = new_draft(cache.index_path(*names), modalities)
        self._plans: Mapping[Modality, Plan] = {}
        # An attempt at other modalities may be a job that runs beside this one.
        self._superseded = [d.path for d in cache.drafts() if d.names == names and d.modalities & set(modalities)]

    def __enter__(self) -> Self:
        if self._index.command:
            self._index.write(self._path)
        return self

    def planned(self, turns: list[Turn], plans: Mapping[Modality, Plan]) -> None:
        self._plans = plans
        if self._index.command and any(plan.todo for plan in plans.values()):
            columns = {modality: plan.column({}) for modality, plan in plans.items()}
            replace(self._index, turns=turns, columns=columns).write(self._path)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._index.command:
            return
        if error is None:
            for path in (*self._superseded, self._path):
                path.unlink(missing_ok=True)
        elif isinstance(error, Exception) and not any(plan.has_begun() for plan in self._plans.values()):
            self._path.unlink(missing_ok=True)


def command_line(options: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """The shell command that repeats a call of `extract`, from any folder."""
    words = ["fpkd", "extract"]
    for name, value in options.items():
        if name != "quiet" and str(value) != str(defaults.get(name)):
            words += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return f"{shlex.join(['cd', os.getcwd()])} && {shlex.join(words)}"
