import pytest

from oprig_simulators.ethosu.signals import Signal, magnitude


def _checking(make):
    def checked(*arguments, **options):
        signal = make(*arguments, **options)

        def compute():
            values = signal.compute()
            assert values.shape[1:] == signal.shape
            assert magnitude(values) <= signal.bound
            return values

        return signal._replace(compute=compute)

    return checked


@pytest.fixture(autouse=True)
def signals_keep_their_word(monkeypatch):
    """A bound that is too low would drop a check for overflow, or choose too short a float."""
    monkeypatch.setattr(Signal, "then", _checking(Signal.then))
    monkeypatch.setattr(Signal, "join", _checking(Signal.join))
