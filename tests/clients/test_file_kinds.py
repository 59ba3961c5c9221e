"""A model is known by its bytes, and any other file is named for what it is."""

import io
import pickle
import random
import subprocess
import sys
import zipfile

import flatbuffers
import numpy as np
import pytest

from oprig.bundles.tables import OFFSET, aligned, table, vector
from oprig.capture import capture
from oprig.capture.headers import read_header
from oprig.capture.model_files import read_model, read_program
from oprig.cli import main
from oprig.cli.known_tflite import known_tflite
from oprig.errors import CaptureError, InvalidRequest
from tests.serving import ROOT, clean_environment

MODEL = known_tflite() + bytes(range(256))
OTHER = MODEL + b"more"


def listed(data, form="0x{:02x}", width=12):
    rows = (", ".join(map(form.format, data[at : at + width])) for at in range(0, len(data), width))
    return ",\n  ".join(rows)


def escaped(data):
    rows = ("".join(f"\\x{byte:02x}" for byte in data[at:][:20]) for at in range(0, len(data), 20))
    return "\n".join(f'"{row}"' for row in rows)


XXD = f"unsigned char m[] = {{\n  {listed(MODEL)}\n}};\nunsigned int m_len = {len(MODEL)};\n"
WORDS = np.frombuffer(MODEL + bytes(-len(MODEL) % 4), "<u4").tolist()
SOURCES = {
    "xxd": XXD.encode(),
    "line ends of Windows": XXD.replace("\n", "\r\n").encode("utf-8-sig"),
    "saved by PowerShell": XXD.encode("utf-16"),
    "in a namespace, beside other arrays": f"""// \xa9 see http://example.com/{{
        extern const float anchors[] = {{38.5, 77, 47, 97, 61, 126, 1, 2, 3}};
        static const char *labels[] = {{"cat", "a }} /* dog"}};
        /* static const uint8_t old[] = {{ {listed(OTHER)} }}; */
        namespace arm {{ static const uint8_t nn_model[] MODEL_TFLITE_ATTRIBUTE =
        {{ /* 0 */ {listed(MODEL, "0x{:X}")}, // the end
        }};
        const uint8_t *GetModelPointer() {{ return nn_model; }} }}""".encode("latin-1"),
    "decimal, with a section": (
        f'__attribute__((section("model"), aligned(16))) char m[{len(MODEL)}] = '
        f"{{{listed(MODEL, '{}u')}}};"
    ).encode(),
    "signed": f"int8_t m[] = {{{listed(np.frombuffer(MODEL, np.int8), '{}')}}};".encode(),
    "octal": f"char m[] = {{{listed(MODEL, '0{:o}')}}};".encode(),
    "with casts": f"char m[] = {{{listed(MODEL, '(char) 0x{:02x}')}}};".encode(),
    "std::array": f"std::array<uint8_t, 9> m{{{{{listed(MODEL)}}}}};".encode(),
    "a string": f"const char m[] =\n{escaped(MODEL)};".encode(),
    "a string in braces": f"const char m[] = {{\n{escaped(MODEL)}}};".encode(),
    "one model twice": (XXD + XXD.replace(" m[", " n[")).encode(),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_model_in_c_source_is_the_same_model(name):
    assert read_program(SOURCES[name]).data == MODEL


def test_an_array_of_words_is_read_too():
    source = f"const uint32_t m[] = {{{listed(WORDS, '0x{:08x}UL')}}};"
    assert read_program(source.encode()).data.startswith(MODEL)


def test_one_of_several_models_is_picked_by_name(tmp_path):
    (path := tmp_path / "models.c").write_text(f"{XXD} char other[] = {{{listed(OTHER)}}};")
    with pytest.raises(CaptureError, match=r"\['m', 'other'\]; pick one, as in FILE:m"):
        read_model(path)
    assert read_model(tmp_path / "models.c:other").data == OTHER


@pytest.mark.parametrize("name", ["m.lite", "m.bin", "m", "m.pte", "m.json", "m.tflite.cpp"])
def test_the_name_does_not_matter(service, tmp_path, capsys, name):
    (path := tmp_path / name).write_bytes(XXD.encode() if name.endswith("cpp") else MODEL)
    assert main(["run", str(path), "--target", "u55", "--server", service.url]) == 0
    assert "pass  m  ethos-u55-128" in capsys.readouterr().out


def zipped(*names):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "")
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"\x08\x08\x12\x07pytorch\x1a\x052.1.0", "ONNX"),
        (b"\x89HDF\r\n\x1a\n", "Keras"),
        (zipped("config.json", "model.weights.h5"), "Keras"),
        (zipped("model/data.pkl", "model/data/0"), "checkpoint"),
        (zipped("model/data.pkl", "model/constants.pkl"), "TorchScript"),
        (pickle.dumps({"weight": 1}), "checkpoint"),
        (b'\x40\0\0\0\0\0\0\0{"weight":', "checkpoint"),
        (zipped("cmd_data.npy", "weight_data.npy"), "Vela's raw output"),
        (b"\n\n<!DOCTYPE html>", "web page"),
        (b"", "empty"),
        (zipped("a")[:30], "damaged or cut short"),
        (b'#include "incbin.h"\nINCBIN(model, "tflite-model/m.tflite");', "tflite-model/m.tflite"),
        (b"TfLiteStatus tflite_learn_5_invoke() {}", "EON"),
        (b"#pragma once\nextern const unsigned char m[];", "may only declare"),
        (XXD.encode()[:900], "`m` is damaged"),
        (XXD.replace("0xff", "\n#if A\n0xff").encode(), "is no number"),
        (XXD.replace("0xff", "0x1ff").encode(), "does not fit 8 bits"),
        (f"#if A\n{XXD}#else\nchar m[] = {{{listed(OTHER)}}};".encode(), "preprocessor"),
        (bytes(100), "not a model, or it is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_any_other_file_is_named(tmp_path, capsys, content, said):
    (path := tmp_path / "model.tflite").write_bytes(content)
    assert main(["run", str(path), "--target", "u55"]) == 2
    assert said in capsys.readouterr().err


def test_the_service_names_such_a_file_too(idle_service):
    client = idle_service.client
    for content, said in ((b"version https://git-lfs", "Git LFS"), (XXD.encode(), "C source")):
        with pytest.raises(InvalidRequest, match=said):
            client.submit({"program": {"blob": client.upload(content)}, "target": "u55"})


def many_codes(count=150_000):
    """Each of a `.tflite`'s operator codes is the same table, with one long name."""
    builder = flatbuffers.Builder()
    name = aligned(builder, b"x" * 4096, 4)
    codes = vector(builder, [table(builder, ("Int8", 32), (OFFSET, name))] * count)
    graphs = vector(builder, [table(builder)])
    root = table(builder, ("Uint32", 3), (OFFSET, codes), (OFFSET, graphs))
    builder.Finish(root, file_identifier=b"TFL3")
    return bytes(builder.Output())


def test_a_small_file_cannot_make_the_service_read_much(idle_service):
    client = idle_service.client
    with pytest.raises(InvalidRequest, match="same bytes over and over"):
        client.submit({"program": {"blob": client.upload(many_codes())}, "target": "u55"})


def damaged(whole, rng):
    data = bytearray(whole)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(8, len(data))
        data[at : at + 4] = rng.choice(
            [rng.randbytes(1) + data[at + 1 : at + 4], b"\xff\xff\xff\x7f"]
        )
    return bytes(data[: rng.choice([len(data)] * 4 + [rng.randrange(8, len(data))])])


def fuzz():
    """Each reader gives a model or a refusal, on damaged files and on text that invites rescans."""
    rng, pieces = (
        random.Random(0),
        ["{", "}", '"', "/*", "//", "\\", "a[]", "=", "0x1c,", " ", "(a"],
    )
    files = [damaged(whole, rng) for whole in (MODEL, *SOURCES.values()) for _ in range(150)]
    files += [(piece * 200_000).encode() for piece in pieces]
    files += ["".join(rng.choices(pieces, k=200_000)).encode() for _ in range(5)]
    for data in (*files, many_codes(), many_codes(250_000)):
        try:
            capture(data, target="u55")
            read_header(data)
        except (CaptureError, InvalidRequest):
            pass


def test_the_readers_are_fuzzed_under_caps_on_memory_and_time():
    script = """import resource
from tests.clients.test_file_kinds import fuzz
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
fuzz()"""
    environment = clean_environment(OPENBLAS_NUM_THREADS="1")
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
