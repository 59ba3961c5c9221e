"""A toolchain's process sends this first, once it has loaded."""

from pydantic import BaseModel

from oprig.protocol.records import Offer


class ToolchainInfo(BaseModel):
    offers: list[Offer]
    versions: dict[str, str]
    shortcuts: list[str] = []
