"""Pictures, raw files and odd arrays give the same job as clean float arrays do."""

import asyncio
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from oprig import AsyncClient, load_suite
from oprig.capture import capture
from oprig.cli import main
from oprig.errors import CaptureError, InvalidRequest
from tests.serving import ROOT, clean_environment
from tests.workers import tflite_models as models

FLOATS, INT8 = models.float_classifier(), models.classifier()
PIXELS, CLASSES = models.coloured(6)
IN_ORDER = np.argsort(CLASSES, kind="stable")
NAMES = ["0red", "1green", "2blue"]
MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.25, 0.3])
NORMALIZED = (PIXELS / np.float32(255) - MEAN) / STD
SCALING = {"mean": MEAN, "std": STD}


def write_pictures(folder, names=NAMES):
    for number, (pixels, at) in enumerate(zip(PIXELS, CLASSES, strict=True)):
        (folder / names[at]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / names[at] / f"{number}.{('png', 'BMP')[number % 2]}")
    return folder


@pytest.fixture
def folder(tmp_path):
    return write_pictures(tmp_path / "pictures")


def values(tensor, blobs):
    return np.frombuffer(blobs[tensor.blob], tensor.element_type).reshape(tensor.dimensions)


def data_set(model, inputs=None, **fields):
    job, blobs = capture(model, inputs, target="u55", **fields)
    classes = job.samples.classes and values(job.samples.classes, blobs).ravel().tolist()
    return values(job.samples.inputs[0], blobs)[:, 0], classes, job.notes


def convolution():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 3, 8), torch.nn.Flatten()).eval()


def test_a_folder_gives_samples_and_classes_in_the_models_own_layout(folder):
    (folder / ".ipynb_checkpoints").mkdir()
    for litter in (".DS_Store", "0red/._0.png", "1green/Thumbs.db", "notes.txt"):
        (folder / litter).write_text("no picture")
    samples, classes, notes = data_set(FLOATS, samples=folder, **SCALING)
    np.testing.assert_array_equal(samples, NORMALIZED[IN_ORDER])
    assert classes == sorted(CLASSES)
    for said in ("0 0red, 1 1green", "mean 0.4, 0.5, 0.6", "channels last", "1 other file"):
        assert said in " ".join(notes)
    exported = torch.export.export(convolution(), (torch.zeros(1, 3, 8, 8),))
    for model in (convolution(), exported):
        samples, _, _ = data_set(model, samples=str(folder), **SCALING)
        np.testing.assert_array_equal(samples, NORMALIZED[IN_ORDER].transpose(0, 3, 1, 2))


@pytest.mark.parametrize(
    ("model", "fields", "want"),
    [
        (INT8, {}, PIXELS.astype(int) - 128),
        (FLOATS, {}, PIXELS / 255),
        (INT8, {"mean": 127.5, "std": "127.5"}, PIXELS / 127.5 - 1),
        (FLOATS, {"mean": ["0.5,", "0.5,", "0.5"], "std": 0.5}, PIXELS / 127.5 - 1),
        (FLOATS, {"std": "1/255"}, PIXELS),
        (convolution(), {}, PIXELS.transpose(0, 3, 1, 2) / 255),
    ],
)
def test_uint8_arrays_are_pixels(model, fields, want):
    np.testing.assert_allclose(data_set(model, samples=PIXELS, **fields)[0], want, 1e-6, 1e-6)


def test_a_function_of_uint8_keeps_its_dtype():
    samples, _, notes = data_set(lambda x: x + 1, samples=PIXELS)
    assert (samples.dtype, notes) == (np.uint8, [])


def test_pictures_are_read_as_a_viewer_shows_them(tmp_path):
    grey, exif = PIXELS[0, :, :, 0], Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS[0])).save(tmp_path / "0 turned.png", exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "1 deep.png")
    Image.fromarray(PIXELS[0]).convert("RGBA").save(tmp_path / "2 alpha.png")
    Image.new("RGB", (30, 20), (9, 99, 199)).save(tmp_path / "3 large.png")
    samples, classes, notes = data_set(INT8, samples=tmp_path)
    want = [PIXELS[0], np.dstack([grey] * 3), PIXELS[0], np.full((8, 8, 3), [9, 99, 199])]
    np.testing.assert_array_equal(samples.astype(int) + 128, want)
    assert (classes, "resized to 8x8" in " ".join(notes)) == (None, True)


def test_classes_go_by_number_or_by_a_list_of_names(tmp_path):
    numbered = write_pictures(tmp_path / "numbered", ["4", "0", "2"])
    assert data_set(INT8, samples=numbered)[1] == [0, 0, 2, 2, 4, 4]
    named = write_pictures(tmp_path / "named", ["cat", "dog", "owl"])
    with pytest.raises(CaptureError, match="3 subfolders, but the model has 5 classes"):
        data_set(INT8, samples=named)
    (labels := tmp_path / "labels.txt").write_text(
        "owl\r\nbee\r\ndog\r\nant\r\ncat\r\n", "utf-8-sig"
    )
    assert data_set(INT8, samples=named, classes=labels)[1] == [4, 4, 2, 2, 0, 0]


def test_bad_pictures_and_numbers_are_refused_by_name(folder):
    with pytest.raises(CaptureError, match="apply to pictures and uint8"):
        data_set(FLOATS, samples=NORMALIZED, mean=0.5)
    for bad in ({"std": 0}, {"mean": [1, 2]}, {"mean": "grey"}, {"std": "1/0"}):
        with pytest.raises(InvalidRequest, match=next(iter(bad))):
            data_set(FLOATS, samples=folder, **bad)
    whole = (folder / "0red/0.png").read_bytes()
    for content, said in ((whole[:60], "is damaged"), (b"version https://git-lfs", "Git LFS")):
        (folder / "0red/0.png").write_bytes(content)
        with pytest.raises(CaptureError, match=rf"0\.png: .*{said}"):
            data_set(FLOATS, samples=folder)
    (folder / "stray.png").write_bytes(whole)
    with pytest.raises(CaptureError, match=r"stray\.png is in no subfolder"):
        data_set(FLOATS, samples=folder)


@pytest.mark.parametrize("dtype", [">f4", ">f8", "float16"])
@pytest.mark.parametrize(
    "model", [FLOATS, INT8, torch.nn.Linear(3, 2)], ids=["float", "int8", "nn"]
)
def test_other_floats_are_read_as_float32(tmp_path, model, dtype):
    np.save(tmp_path / "x.npy", np.asfortranarray(PIXELS, dtype))
    samples, _, _ = data_set(model, samples=tmp_path / "x.npy")
    assert (samples.dtype, samples.tolist()) == (np.float32, PIXELS.tolist())


def test_raw_files_get_their_shapes_from_the_model(tmp_path):
    x, y = PIXELS.view(np.int8), np.arange(5, dtype=np.int8)
    for name, array in {"x": x[0], "all": x, "y": y, "floats": NORMALIZED[0]}.items():
        array.tofile(tmp_path / f"{name}.bin")
    job, blobs = capture(
        INT8, tmp_path / "x.bin", expect={"outputs": tmp_path / "y.bin"}, target="u55"
    )
    assert values(job.inputs[0], blobs).tolist() == x[:1].tolist()
    assert values(job.expect.outputs[0], blobs).tolist() == [y.tolist()]
    job, blobs = capture(INT8, tmp_path / "floats.bin", target="u55")
    assert values(job.inputs[0], blobs).tolist() == NORMALIZED[:1].tolist()
    assert data_set(INT8, samples=tmp_path / "all.bin")[0].tolist() == x.tolist()
    with pytest.raises(
        CaptureError, match=r"y\.bin has 5 bytes, but input 0 is int8\[1, 8, 8, 3\]"
    ):
        capture(INT8, tmp_path / "y.bin", target="u55")
    with pytest.raises(CaptureError, match="a module has none"):
        capture(convolution(), tmp_path / "x.bin", target="u55")


def test_a_nan_is_refused_with_its_sample(client):
    spoiled = NORMALIZED.copy()
    spoiled[4, 1, 2, 0] = np.nan
    for fields in ({"samples": spoiled}, {"quantize": {"calibration": spoiled}}):
        with pytest.raises(CaptureError, match=r"sample 4 holds a NaN, at \[0, 1, 2, 0\]"):
            capture(FLOATS, target="u55", **fields)
    samples = {"inputs": [{"blob": client.upload(spoiled.tobytes()), "shape": [6, 8, 8, 3]}]}
    job = {"program": {"blob": client.upload(INT8)}, "samples": samples, "target": "u55"}
    result = client.run(job).result
    assert (result.cause, result.message) == ("invalid_job", "sample 4 holds a NaN, in input 0")


def test_a_suite_takes_what_the_command_line_does(service, folder, tmp_path, capsys):
    (tmp_path / "float.lite").write_bytes(FLOATS)
    (tmp_path / "board.yaml").write_text("{target: ethos-u55-32, sram_bytes: 90000}")
    batched = torch.export.export(convolution(), (torch.zeros(2, 3, 8, 8),))
    torch.export.save(batched, tmp_path / "batched.pt2")
    np.savez(tmp_path / "set.npz", x=PIXELS, y=CLASSES)
    (suite := tmp_path / "suite.yaml").write_text("""
        defaults: {board: board.yaml, mean: [0.5, 0.5, 0.5], std: 0.25}
        jobs:
          - {model: float.lite, samples: {inputs: pictures}, quantize: {calibration: pictures}}
          - {model: batched.pt2, samples: {inputs: [set.npz:x], classes: set.npz:y}}
    """)
    assert load_suite(suite).run.entries()[1]["samples"]["classes"]["shape"] == [3, 2]
    flags = ["--samples", folder, "--calibration", folder, "--mean", "0.5,0.5,0.5", "--std", "0.25"]
    results = []
    for words in ([suite], [tmp_path / "float.lite", "--board", tmp_path / "board.yaml", *flags]):
        main(["run", *map(str, words), "--json", "--server", service.url])
        results.append(json.loads(capsys.readouterr().out)["jobs"][0]["result"])
    for result in results:
        assert result["checks"] == {"numbers": True, "accuracy": True, "fit": True, "speed": None}
        assert result["samples"]["accuracy"] == {"float": 1.0, "quantized": 1.0, "device": 1.0}
        assert "over the deviation 0.25" in " ".join(result["notes"])


PEAK = """
import sys
from pathlib import Path
import numpy, oprig
from oprig.capture import capture

def peak():
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

with oprig.Client(sys.argv[1]) as client:
    before = peak()
    job, blobs = capture(sys.argv[2], samples=sys.argv[3], target="u55")
    for blob in blobs.values():
        client.upload(blob)
    print(job.samples.inputs[0].blob, peak() - before)
"""


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
def test_the_client_streams_a_data_set(idle_service, tmp_path, name):
    samples = np.random.default_rng(0).random((3000, 64, 64, 3), np.float32)
    (np.save if name == "x.npy" else np.savez)(tmp_path / name, samples)
    (tmp_path / "model").write_bytes(models.classifier(side=64))
    command = [sys.executable, "-c", PEAK, idle_service.url, tmp_path / "model", tmp_path / name]
    digest, grown = subprocess.check_output(command, cwd=ROOT, env=clean_environment()).split()
    assert int(grown) < samples.nbytes / 3
    assert idle_service.client.download(digest.decode()) == samples.tobytes()


def test_a_large_data_set_goes_through_the_async_client_too(idle_service):
    samples = np.random.default_rng(1).random((12_000, 8, 8, 3), np.float32)
    job, blobs = capture(INT8, samples=samples, target="u55")

    async def there_and_back():
        async with AsyncClient(idle_service.url) as client:
            return await client.download(await client.upload(blobs[job.samples.inputs[0].blob]))

    assert asyncio.run(there_and_back()) == samples.tobytes()
