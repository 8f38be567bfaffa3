"""What is checked before a library is given XML."""

import io
from pathlib import Path

from defusedxml import DTDForbidden, ElementTree

from fpkd.core.errors import FpkdError

HEAD_BYTES = 2**16  # within which the first element must begin


def refuse_entities(content: bytes, path: Path) -> None:
    """They can be declared only above the first element, so reading stops there."""
    try:
        next(ElementTree.iterparse(io.BytesIO(content[:HEAD_BYTES]), events=["start"], forbid_dtd=True))
    except DTDForbidden as error:
        raise FpkdError(
            f"Can't read {path}: it has a DOCTYPE, which may declare XML entities, and those are never expanded. "
            "Remove it, or save the file again from its own program."
        ) from error
