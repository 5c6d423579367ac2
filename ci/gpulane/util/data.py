"""The base of all data."""

import msgspec

SCHEMA_VERSION = 1


class Data(msgspec.Struct, frozen=True):
    """Frozen, and ignores unknown fields when read. Change one with `msgspec.structs.replace`."""
