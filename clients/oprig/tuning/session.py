"""Sends a search's jobs to a service, as many at a time as it has workers."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from oprig.capture.blobs import Blobs
from oprig.capture.mapping import Blob
from oprig.client.assertions import NoVerdict
from oprig.client.blocking import Client
from oprig.client.labels import ci_labels
from oprig.errors import InvalidRequest, WaitTimeout
from oprig.job.change import TRIAL, Fields, changed
from oprig.job.fields import MOST_NAME
from oprig.job.schema import Job
from oprig.protocol.records import JobRecord
from oprig.protocol.result import Result
from oprig.rules.baseline import TUNING
from oprig.spelling import shorten
from oprig.tuning.outcome import Tried, Tuned, describe_fields, fastest_first
from oprig.tuning.search import Attempt, Part, Search
from oprig.tuning.split import can_split, halves

TIME_LIMIT_S = 600.0
# More would mostly compile rungs that the first results make needless.
MOST_AT_ONCE = 4
POLL_S = 0.2
COMPILED = "this program is already compiled, so it has no settings; give the model it came from"


@dataclass
class _Sent:
    attempt: Attempt
    record: JobRecord


def check_tunable(job: Job, blobs: Mapping[str, Blob]) -> None:
    if not job.canonical_target.npu:
        raise InvalidRequest.at(("target",), "only an Ethos-U has a time and an SRAM to tune for")
    if job.runner == "none":
        raise InvalidRequest.at(("runner",), "`none` runs nothing, so no candidate could pass")
    if job.program:
        from oprig.capture.headers import read_header  # It loads flatbuffers.

        if not job.is_tflite or read_header(bytes(blobs[job.program.blob])).target:
            raise InvalidRequest.at(("program",), COMPILED)


def tune_job(
    client: Client,
    job: Job,
    blobs: Mapping[str, Blob],
    time_limit_s: float = TIME_LIMIT_S,
    progress: Callable[[str], None] = lambda words: None,
) -> Tuned:
    """Ctrl-C ends the search as the time limit does, with what has been found."""
    check_tunable(job, blobs)
    session = _Session(client, job, Blobs(blobs))
    started, is_complete = time.monotonic(), False
    try:
        with suppress(KeyboardInterrupt):
            while not is_complete and (spent := time.monotonic() - started) < time_limit_s:
                progress(f"{spent:.0f} of {time_limit_s:g} s: {session.status()}")
                is_complete = not session.step()
    finally:
        session.cancel_the_rest()
    return session.outcome(is_complete=is_complete)


class _Session:
    def __init__(self, client: Client, job: Job, blobs: Blobs) -> None:
        self._client, self._job = client, job
        self._samples: dict[Part, Fields] = {}
        checks: list[Part] = []
        if job.samples and can_split(job.samples):
            choosing, held_out = (
                {"samples": one} for one in halves(job.samples, blobs, seed=job.seed)
            )
            self._samples = {"screening": choosing, "choosing": choosing, "held-out": held_out}
            # Without calibration data, each part is calibrated on itself and gives another program.
            is_calibrated_on_samples = job.quantization and not job.quantization.calibration
            checks = ["held-out", "whole"] if is_calibrated_on_samples else ["held-out"]
        for data in blobs.values():
            client.upload(data)
        self._search = Search(job, checks)
        self._running: list[_Sent] = []
        self._done: list[_Sent] = []

    def step(self) -> bool:
        """Returns False once nothing is left to try."""
        workers = min(MOST_AT_ONCE, max(1, len(self._client.workers())))
        while len(self._running) < workers and (attempt := self._search.next()):
            self._running.append(_Sent(attempt, self._client.submit(self._job_for(attempt))))
        if not self._running:
            return False
        for sent in list(self._running):
            with suppress(WaitTimeout):
                sent.record = self._client.wait(sent.record, timeout_s=POLL_S)
                self._running.remove(sent)
                self._done.append(sent)
                self._search.learn(sent.attempt, self._result_of(sent))
        return True

    def _result_of(self, sent: _Sent) -> Result:
        """A job that cannot be judged as it was given cannot be tuned. Nor can a cancelled one."""
        result, is_as_given = sent.record.result, not sent.attempt.fields
        if result is None:
            raise KeyboardInterrupt
        if is_as_given and result.cause in ("invalid_job", "no_runner"):
            raise NoVerdict(sent.record)
        return result

    def _job_for(self, attempt: Attempt) -> Job:
        own = {
            "name": shorten(describe_fields(attempt.fields), MOST_NAME),
            "labels": ci_labels() | {TUNING: attempt.part},
            "diagnose": attempt.diagnose,
            "screen": attempt.part == "screening",
        }
        samples = self._samples.get(attempt.part, {})
        return changed(self._job, attempt.fields | samples | TRIAL | own)

    def status(self) -> str:
        tuned = self._tuned(is_complete=False)
        doing = "; ".join(f"{one.attempt.part}: {one.record.name}" for one in self._running)
        best = f", the best takes {tuned.best.latency_ms:.3g} ms" if tuned.best else ""
        return f"{len(tuned.candidates)} judged{best}; {doing or 'starting'}"

    def cancel_the_rest(self) -> None:
        for sent in self._running:
            self._client.abandon(sent.record)

    def outcome(self, *, is_complete: bool) -> Tuned:
        ids, name = [sent.record.id for sent in self._done], self._job.case_name
        labels = ci_labels() | {TUNING: name}
        run_id = self._client.gather(ids, name=name, labels=labels).id if ids else None
        return self._tuned(is_complete=is_complete, run_id=run_id)

    def _tuned(self, *, is_complete: bool, run_id: str | None = None) -> Tuned:
        results: dict[str, tuple[Fields, dict[Part, Result]]] = {}
        for sent in self._done:
            fields, part = sent.attempt.fields, sent.attempt.part
            if sent.record.result and part != "screening":
                results.setdefault(repr(fields), (fields, {}))[1][part] = sent.record.result
        candidates = [self._tried(fields, own) for fields, own in results.values()]
        count = self._job.samples.count if self._job.samples else 1
        held_out = count // 2 if self._samples else 0
        return Tuned(fastest_first(candidates), (count - held_out, held_out), is_complete, run_id)

    def _tried(self, fields: Fields, results: dict[Part, Result]) -> Tried:
        whole = results.get("whole")
        return Tried(
            fields=fields,
            given=self._job,
            choosing=results["choosing"],
            held_out=whole if whole and whole.verdict != "pass" else results.get("held-out"),
            is_confirmed=fields in self._search.confirmed,
        )
