"""Reads sizes such as "16g"."""

import re

SIZE = r"^([0-9]+(?:\.[0-9]+)?) ?([kmgtKMGT])(?:i?[bB])?$"


def to_bytes(value: object) -> int:
    match = re.fullmatch(SIZE, value) if isinstance(value, str) else None
    size = int(float(match[1]) * 1024 ** ("kmgt".index(match[2].lower()) + 1)) if match else 0
    if not 0 < size < 1 << 63:
        raise ValueError('must be a size above zero with its unit, such as "512m" or "16g"')
    return size
