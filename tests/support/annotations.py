"""ELAN files and TextGrids as their own programs lay them out. A tier is a list of (start, end, text)."""

import itertools
from pathlib import Path
from xml.sax.saxutils import escape, quoteattr


def write_eaf(path, tiers, *, parents=None, participants=None, links=(), head=""):
    """A tier in `parents` refers to the annotations of its parent that have the same times."""
    parents, participants, slots, body, names = parents or {}, participants or {}, [], [], {}
    numbers = itertools.count(1)
    for tier, annotations in tiers.items():
        more = f" PARENT_REF={quoteattr(parents[tier])}" if tier in parents else ""
        more += f" PARTICIPANT={quoteattr(participants[tier])}" if tier in participants else ""
        body.append(f'<TIER LINGUISTIC_TYPE_REF="default-lt"{more} TIER_ID={quoteattr(tier)}>')
        for start, end, text in annotations:
            names[tier, start] = name = f"a{next(numbers)}"
            if tier in parents:
                kind, where = "REF", f'ANNOTATION_REF="{names[parents[tier], start]}"'
            else:
                slots += [round(1000 * start), round(1000 * end)]
                kind, where = "ALIGNABLE", f'TIME_SLOT_REF1="ts{len(slots) - 1}" TIME_SLOT_REF2="ts{len(slots)}"'
            value = f"<ANNOTATION_VALUE>{escape(text)}</ANNOTATION_VALUE>"
            opening = f'<{kind}_ANNOTATION ANNOTATION_ID="{name}" {where}>'
            body.append(f"<ANNOTATION>{opening}{value}</{kind}_ANNOTATION></ANNOTATION>")
        body.append("</TIER>")
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f'<ANNOTATION_DOCUMENT AUTHOR="" FORMAT="3.0" VERSION="3.0">{head}<HEADER TIME_UNITS="milliseconds">',
        *(f"<MEDIA_DESCRIPTOR {link}/>" for link in links),
        "</HEADER><TIME_ORDER>",
        *(f'<TIME_SLOT TIME_SLOT_ID="ts{n}" TIME_VALUE="{time}"/>' for n, time in enumerate(slots, 1)),
        "</TIME_ORDER>",
        *body,
        '<LINGUISTIC_TYPE LINGUISTIC_TYPE_ID="default-lt" TIME_ALIGNABLE="true"/></ANNOTATION_DOCUMENT>',
    ]
    return _write(path, lines, "utf-8")


def write_textgrid(path, tiers, *, short=False, encoding="utf-8"):
    """A tier of (time, text) has points."""
    lines = ['File type = "ooTextFile"', 'Object class = "TextGrid"', ""]

    def add(name, value=None):
        value = '"{}"'.format(value.replace('"', '""')) if isinstance(value, str) else value
        if not short:
            lines.append(name if value is None else f"{name} = {value} ")
        elif value is not None:
            lines.append(str(value))

    end = max(entry[-2] for entries in tiers.values() for entry in entries)
    add("xmin", 0)
    add("xmax", end)
    lines.append("<exists>" if short else "tiers? <exists> ")
    add("size", len(tiers))
    add("item []: ")
    for number, (name, entries) in enumerate(tiers.items(), 1):
        is_points = len(entries[0]) == 2
        if not is_points:
            edges = zip([0, *(entry[1] for entry in entries)], [*(entry[0] for entry in entries), end], strict=True)
            entries = sorted([*entries, *((first, last, "") for first, last in edges if first < last)])
        kind, keys = ("points", ("number", "mark")) if is_points else ("intervals", ("xmin", "xmax", "text"))
        add(f"    item [{number}]:")
        for key, value in {"class": "TextTier" if is_points else "IntervalTier", "name": name}.items():
            add(f"        {key}", value)
        for key, value in {"xmin": 0, "xmax": end, f"{kind}: size": len(entries)}.items():
            add(f"        {key}", value)
        for place, entry in enumerate(entries, 1):
            add(f"        {kind} [{place}]:")
            for key, value in zip(keys, entry, strict=True):
                add(f"            {key}", value)
    return _write(path, lines, encoding)


def _write(path, lines, encoding):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("\n".join([*lines, ""]), encoding)
    return Path(path)
