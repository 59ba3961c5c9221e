"""Names a file that is no model for oprig, and says what to give in its place."""

import re
from collections.abc import Collection

TO_TFLITE = "convert it to a .tflite with TensorFlow's TFLiteConverter"
KERAS = f"this is a Keras model; {TO_TFLITE}"
CHECKPOINT = (
    "this is a checkpoint, which has weights but no graph. Load it into your module, and give "
    "that to oprig.check, or save it with torch.export.save"
)
VELA_RAW = (
    "this is Vela's raw output, which lacks the tensors' scales and the ops on the CPU. Give the "
    ".pte that holds it, or the .tflite that Vela writes without --output-format=raw"
)
# By a pattern for the first bytes. The first that fits counts.
BY_START = {
    rb"\Z": "the file is empty",
    rb"(\xef\xbb\xbf)?version https://git-lfs": (
        "this is a Git LFS pointer, and not the file that it stands for; run `git lfs pull`"
    ),
    rb"(?i)\s*<(!doctype )?html": "this is a web page; download the raw file instead",
    rb"\x89HDF": KERAS,
    rb"\x80[\x02-\x05]|.{4}\0{4}\{\s*\"": CHECKPOINT,
    rb"vela_bin_stream|COP[12]": VELA_RAW,
    rb"\x08\x01\x12": f"this is a TensorFlow SavedModel; {TO_TFLITE}",
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": (
        "this is an ONNX model. Convert it to a float .tflite with onnx2tf, and give that with "
        "calibration data (see docs/tflite.md)"
    ),
    rb"\n.{1,3}\n.{2,130}?\x12.(Placeholder|Const)": (
        f"this is a frozen TensorFlow graph; {TO_TFLITE}"
    ),
    rb"\x1f\x8b": "this is a compressed archive; unpack it",
}
# By a pattern for the name of a member of a zip file.
BY_MEMBER = {
    r".*/constants\.pkl": "this is TorchScript, from torch.jit.save; use torch.export.save",
    r"(.*/)?data\.pkl": f"torch.save wrote it: {CHECKPOINT}",
    r"model\.weights\..*": KERAS,
    r"cmd_data\.npy": VELA_RAW,
    r".*\.npy": "this holds arrays; give a tensor after --input, --samples or another flag",
}
# By a pattern in a C or C++ file that holds no model.
BY_TEXT = {
    r'(?m)^[ \t]*+(?:INCBIN\([^"\n]*+|.{0,40}\.incbin[ \\]++)"([^"\\\n]++)': (
        "this only includes its model from another file; give that one, {}"
    ),
    r"tflite_learn\w{0,40}_(?:init|invoke)\b|trained_model_(?:init|invoke)\b": (
        "this is code from Edge Impulse's EON compiler, and holds no .tflite; deploy the project "
        "with TensorFlow Lite in place of EON, or download its .tflite"
    ),
    r"(?m)^[ \t]*+#[ \t]*+(?:include|ifndef|pragma)\b|\][ \t]*+=[ \t]*+\{": (
        "no array in this source file begins as a .tflite or a .pte does; a header may only "
        "declare the array that a .c or .cc file holds"
    ),
}
START_BYTES = 256


def name_by_start(data: bytes) -> str | None:
    start = data[:START_BYTES]
    return next((why for mark, why in BY_START.items() if re.match(mark, start, re.DOTALL)), None)


def name_by_members(names: Collection[str]) -> str | None:
    fitting = (why for mark, why in BY_MEMBER.items() for n in names if re.fullmatch(mark, n))
    return next(fitting, None)


def name_by_text(text: str) -> str | None:
    for mark, why in BY_TEXT.items() if "\0" not in text else ():
        if found := re.search(mark, text):
            return why.format(*found.groups())
    return None
