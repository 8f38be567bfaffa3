"""Prompt templates: text with fields in braces."""

import string
from typing import NamedTuple

from fpkd.core.errors import choices

FIELDS = ("context", "speaker", "text", "mask", "answer")
NAMED_PROMPTS = ("short", "paper")  # of masked models


class Template(NamedTuple):
    """The stretches between the fields that stand once, each a format string in which only `{speaker}` is left."""

    lead: str  # before {context}, or before {text} if there is no context
    label: str  # from {context} to {text}
    cue: str  # from {text} to {mask}, {answer} or the end
    ending: str
    fields: frozenset[str]


def parse_template(template: str) -> Template:
    """Raises a ValueError that says what is wrong with it."""
    braces = "Write {{ and }} for a brace that is part of the text"
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError as error:
        raise ValueError(f"the template has a brace with no partner. {braces}.") from error
    order, stretches = [], [""]
    for literal, field, style, conversion in pieces:
        stretches[-1] += literal.replace("{", "{{").replace("}", "}}")
        if field is None:
            continue
        if field not in FIELDS:
            raise ValueError(f"the template has the unknown field {{{field}}}. {choices(field, FIELDS)} {braces}.")
        if style or conversion:
            raise ValueError(f"the template must have {{{field}}} alone in its braces, with no : or ! after it.")
        if field == "speaker":
            stretches[-1] += "{speaker}"
        elif field in order:
            raise ValueError(f"the template has {{{field}}} twice. Only {{speaker}} may be repeated.")
        else:
            order.append(field)
            stretches.append("")

    if "text" not in order:
        raise ValueError(
            f"{template!r} is neither {' nor '.join(NAMED_PROMPTS)}, nor a template with {{text}} for the turn's words."
        )
    if "mask" in order and "answer" in order:
        raise ValueError("the template has both {mask}, which is for masked models, and {answer}, which is for others.")
    if order != (right := sorted(order, key=FIELDS.index)):
        raise ValueError(f"the template's fields must be in the order {', '.join(f'{{{name}}}' for name in right)}.")
    if "context" not in order:
        stretches.insert(1, "")
    lead, label, cue, ending = [*stretches, ""][:4]
    # A space belongs to the token after it, which here is the model's to give.
    return Template(lead, label, cue.rstrip(" "), ending.rstrip(" "), frozenset(order))
