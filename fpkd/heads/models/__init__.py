"""The heads, and which one a `--head` means."""

from collections.abc import Collection

from torch import nn

from fpkd.core.errors import FpkdError, require_choice
from fpkd.core.settings import import_class

HEADS = {
    "fpkd": "fpkd.heads.models.fpkdnet:FpkdHead",
    "paper": "fpkd.heads.models.fpkdnet:PaperHead",
    "linear": "fpkd.heads.models.baselines:LinearHead",
    "concat": "fpkd.heads.models.baselines:ConcatHead",
    "dialoguernn": "fpkd.heads.models.baselines:DialogueRnnHead",
}


def head_class(name: str) -> type[nn.Module]:
    """One of `HEADS`, or a user's `package.module:Class`."""
    if ":" not in name:
        require_choice("head", name, [*HEADS, "package.module:Class"])
    found = import_class(HEADS.get(name, name), "head")
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise FpkdError(f"The head {name} must be a subclass of torch.nn.Module.")
    return found


def unused_settings(name: str) -> Collection[str]:
    """What `ablate` and `sweep` need not vary for that head."""
    return getattr(head_class(name), "unused_settings", ("fpa", "beta", "modality_dropout"))


def require_task(name: str, task: str) -> None:
    """A head that reads `labels` itself was written for classes, unless it says otherwise."""
    head = head_class(name)
    reads_labels = hasattr(head, "training_loss") or hasattr(head, "after_training")
    if task not in getattr(head, "accepted_tasks", ("classes",) if reads_labels else (task,)):
        raise FpkdError(
            f"The head {name} is not made for {task}. If its `training_loss` and `after_training` can take "
            f"their labels, add {task!r} to its `accepted_tasks`."
        )
