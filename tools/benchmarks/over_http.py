"""Times small jobs over HTTP, beside ExecuTorch's own pipelines."""

from collections import Counter

import psutil

from tools.benchmarks import upstream
from tools.benchmarks.measuring import peak_bytes, run_to_pass, timed, warm_oprig, warm_peer
from tools.benchmarks.mixed_jobs import mixed_jobs

WORKERS = 2


def main() -> int:
    jobs = mixed_jobs()
    with warm_peer(upstream.run_job, WORKERS) as pool:
        times, peaks = zip(*pool.map(upstream.run_job, jobs), strict=True)
    peer = sum(times) / WORKERS
    print(f"upstream: {len(jobs) / peer:.2f} jobs a second, peak {max(peaks) / 1e6:.0f} MB")
    with warm_oprig(WORKERS) as client:
        # One round of repeats is over in a second, which is too short to time.
        for label, rounds in (("new jobs", 1), ("the same again", 5)):
            timings = [timed(lambda: run_to_pass(client, jobs)) for _ in range(rounds)]
            seconds, results = sorted(timings, key=lambda timing: timing[0])[rounds // 2]
            stages: Counter[str] = Counter()
            for result in results:
                stages.update(result.timings)
            by_stage = ", ".join(f"{s} {1000 * t / len(jobs):.1f}" for s, t in stages.items())
            rate = f"{len(jobs) / seconds:.2f} jobs a second, {peer / seconds:.1f} times upstream"
            print(f"oprig, {label}: {rate}\n  ms a job: {by_stage}")
        workers = [psutil.Process(worker.pid) for worker in client.workers()]
        peak = max(sum(peak_bytes(p.pid) for p in (w, *w.children())) for w in workers)
        print(f"oprig: a worker's peak is {peak / 1e6:.0f} MB")
    return 0
