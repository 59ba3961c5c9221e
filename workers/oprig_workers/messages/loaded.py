"""The first thing that a toolchain's process says."""

from pydantic import BaseModel

from oprig.protocol.records import Offer


class Loaded(BaseModel):
    offers: list[Offer]
    versions: dict[str, str]
    shortcuts: list[str] = []
