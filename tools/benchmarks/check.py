"""What `oprig.check` costs the client: time on a small job, memory and uploads on ResNet-18."""

import argparse
import resource
import sys
import time

import httpx
import numpy as np
import psutil
import torch
from numpy.typing import NDArray

import oprig
from oprig.capture import capture
from tools.benchmarks.models import seeded

TARGET = "ethos-u55"
WARM_UP = 3


class Meter(httpx.HTTPTransport):
    """Counts what is uploaded, and keeps the last answer."""

    uploaded = 0
    answer = b""

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        self.uploaded += len(request.content) if request.method == "PUT" else 0
        response = super().handle_request(request)
        self.answer = response.read()
        return response


def clocks() -> NDArray[np.float64]:
    """Wall time, and CPU time in this process and in the service's, in milliseconds."""
    service = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return np.array([1000 * s for s in (time.perf_counter(), time.process_time(), service)])


def small_job(client: oprig.Client, meter: Meter, repeats: int) -> dict[str, float]:
    """Medians. Each check has a new input, so it uploads one blob and no result is reused."""
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()).eval()
    rows = []
    for _ in range(WARM_UP + repeats):
        x = torch.randn(4, 8)
        # Exported beforehand, so that export's own spread stays out of the difference.
        program = torch.export.export(model, (x,))
        start = clocks()
        capture(program, x, target=TARGET)
        captured = clocks()
        oprig.check(program, x, target=TARGET, client=client)
        wall, own, service = clocks() - captured - (captured - start)
        record = oprig.JobRecord.model_validate_json(meter.answer)
        assert record.finished_at is not None
        job = 1000 * (record.finished_at - record.created_at).total_seconds()
        rows.append((job, wall - job, own, service))
    names = ("job_ms", "added_ms", "added_client_cpu_ms", "service_cpu_ms")
    return dict(zip(names, np.median(rows[WARM_UP:], axis=0), strict=True))


def whole_model(client: oprig.Client, meter: Meter) -> dict[str, float]:
    model, image = seeded("resnet18", 224)
    figures: dict[str, float] = {"input_bytes": image.nbytes}
    for turn, x in (("first", image), ("second", image.flip(3))):
        before, start = meter.uploaded, time.perf_counter()
        try:
            oprig.check(model, x, target=TARGET, client=client)
        except oprig.CheckFailed as failure:
            # The default tolerance is for single ops. A verdict on the numbers is all that counts.
            result = failure.record.result
            if result is None or result.cause not in ("mismatch", "quantization"):
                raise
        figures[f"{turn}_s"] = time.perf_counter() - start
        figures[f"{turn}_upload_bytes"] = meter.uploaded - before
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return figures | {"client_peak_mb": peak * (1 if sys.platform == "darwin" else 1024) / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20, help="of the small job")
    parser.add_argument("--small-only", action="store_true", help="leave out ResNet-18")
    arguments, meter = parser.parse_args(), Meter()
    with oprig.local_service(workers=1) as url, oprig.Client(url, transport=meter) as client:
        figures = {"small_job": small_job(client, meter, arguments.repeats)}
        if not arguments.small_only:
            figures["resnet18"] = whole_model(client, meter)
    for part, values in figures.items():
        for name, value in values.items():
            print(f"{part:10} {name:20} {value:12,.0f}")


if __name__ == "__main__":
    main()
