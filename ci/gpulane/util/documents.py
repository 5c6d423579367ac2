"""Formats the JSON documents that gpulane prints."""

import json

import msgspec


def json_text(document: object) -> str:
    """Formats JSON as ASCII, for any locale, with "##[" escaped so that Actions does not obey it."""
    values = msgspec.to_builtins(document)
    try:
        text = msgspec.json.format(json.dumps(values), indent=2)
    except msgspec.DecodeError:  # a file name that is not UTF-8; Python's own indenting is slow
        text = json.dumps(values, indent=2)
    return text.replace("##", "#\\u0023").replace("#[", "\\u0023[") + "\n"
