"""The base class of gpulane's data structures."""

import msgspec

SCHEMA_VERSION = 1


class Data(msgspec.Struct, frozen=True):
    """A frozen struct that ignores unknown fields when read. Change one with `msgspec.structs.replace`."""
