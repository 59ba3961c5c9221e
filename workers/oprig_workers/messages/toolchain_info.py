"""A toolchain's process sends this first, once it has loaded."""

from pydantic import BaseModel

from oprig.protocol.records import Offer

# A worker sets this variable for a toolchain whose ExecuTorch cannot compile. It holds the reason.
TFLITE_ONLY = "_OPRIG_TFLITE_ONLY"


class ToolchainInfo(BaseModel):
    offers: list[Offer]
    versions: dict[str, str]
    shortcuts: list[str] = []
