"""Labels a run, finds its baseline and writes its reports, for `oprig run` and pytest alike."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pydantic import ValidationError

from oprig.client.blocking import Client
from oprig.client.labels import ci_labels
from oprig.errors import InvalidRequest, NotFound, SuiteError
from oprig.protocol.records import RunRecord
from oprig.rules.baseline import ALLOW_GROWTH, BASELINE, read_label
from oprig.rules.comparison import ALLOWED_GROWTH, Comparison
from oprig.rules.upgrade import upgrades
from oprig.spelling import quote


def run_labels(own: Mapping[str, str], given: Iterable[str], flag: str) -> dict[str, str]:
    labels: dict[str, str] = {}
    for name, value in (read_label(text, flag) for text in given):
        if labels.setdefault(name, value) != value:
            raise InvalidRequest.at((flag,), f"{quote(name)} is given twice, with different values")
    return ci_labels() | dict(own) | labels


def baseline_labels(base: RunRecord, percent: float | None) -> dict[str, str]:
    """With these, the dashboard makes the comparison that the build made."""
    usual = percent is None or percent / 100 == ALLOWED_GROWTH
    return {BASELINE: base.id} | ({} if usual else {ALLOW_GROWTH: str(percent)})


def is_file(reference: str) -> bool:
    return reference.lower().endswith(".json")


def find_baseline(
    connect: Callable[[], Client],
    reference: str,
    name: str | None,
    labels: Mapping[str, str],
    flag: str,
    targets: Iterable[str] = (),
) -> RunRecord:
    """`name`, `labels` and `targets` are those of the run that is about to be made."""
    try:
        if is_file(reference):
            return RunRecord.model_validate_json(Path(reference).read_bytes())
        if "=" not in reference:
            return connect().get_run(reference)
        read_label(reference, flag)
        found = connect().baseline(reference, name=name, labels=labels, targets=targets)
        return connect().get_run(found)
    except OSError as error:
        reason = f"cannot read {reference}: {error.strerror}"
    except ValidationError:
        reason = f"{reference} is not what `oprig run --json` prints, saved as UTF-8"
    except NotFound as error:
        forms = "; give a run's id, a label such as branch=main, or a .json file"
        reason = str(error) if "=" in reference else f"{error}{forms}"
    raise InvalidRequest.at((flag,), reason)


def run_json(run: RunRecord, comparison: Comparison | None) -> str:
    """Writes a run as JSON that can serve as a baseline."""
    extras = {"comparison": comparison, "upgrades": upgrades(run.jobs)}
    shown = run.model_copy(update={name: value for name, value in extras.items() if value})
    return shown.model_dump_json(indent=2, ensure_ascii=True)


def write_report(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise SuiteError(f"cannot write {path}: {error.strerror}") from None
