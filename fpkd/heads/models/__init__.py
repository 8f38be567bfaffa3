"""The heads, and which one a `--head` means."""

import pkgutil
import sys
from collections.abc import Callable

from torch import nn

from fpkd.errors import FpkdError, require_choice
from fpkd.heads.models.baselines import ConcatHead, LinearHead
from fpkd.heads.models.dialoguernn import DialogueRnnHead
from fpkd.heads.models.fpkdnet import FpkdHead, PaperHead
from fpkd.heads.models.interface import Shapes
from fpkd.heads.settings import FitSettings

HeadClass = Callable[[Shapes, int, FitSettings], nn.Module]

HEADS: dict[str, HeadClass] = {
    "fpkd": FpkdHead,
    "paper": PaperHead,
    "linear": LinearHead,
    "concat": ConcatHead,
    "dialoguernn": DialogueRnnHead,
}
WITH_STUDENTS = ("fpkd", "paper")  # these have FPA and distillation


def head_class(name: str) -> HeadClass:
    """One of `HEADS`, or a user's `package.module:Class`, which may lie in the working folder."""
    if ":" not in name:
        require_choice("head", name, [*HEADS, "package.module:Class"])
        return HEADS[name]
    sys.path.append("")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise FpkdError(
            f"Can't import the head {name}: {error}. Its module must be installed, or in the working folder."
        ) from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index("")]
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise FpkdError(f"The head {name} must be a subclass of torch.nn.Module.")
    return found
