"""Writes a finished job as files for firmware."""

import re

from oprig.bundles.bpte import bundled_program
from oprig.bundles.c_arrays import STEM, header, source
from oprig.bundles.contents import Contents

OWN_FILE = re.compile(r"program\.(b?pte|tflite)|(input|output)\d+\.bin")


def bundle_files(contents: Contents) -> dict[str, bytes]:
    files = {
        f"{STEM}.h": header(contents).encode(),
        f"{STEM}.c": source(contents).encode(),
        f"program.{contents.summary.format}": contents.program,
    }
    if contents.summary.format == "pte":
        files["program.bpte"] = bundled_program(contents)
    return files | {f"{one.name}.bin": one.values.tobytes() for one in contents.tensors}
