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
