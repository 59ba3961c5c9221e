import pytest

from oprig import cli
from oprig.diagnosis.catalogue import faults


def listed(capsys, *words):
    assert cli.main(["faults", *words]) == 0
    *table, count = capsys.readouterr().out.splitlines()
    names = [row.split()[0] for row in table[1:]]
    assert count == f"{len(names)} of {len(faults())} known faults"
    return names


def test_it_lists_every_fault(capsys):
    assert listed(capsys) == [fault.name for fault in faults()]


@pytest.mark.parametrize(
    ("words", "found", "left_out"),
    [
        (["NEG"], "neg-of-relu", "one-hot"),
        (["max_pool2d"], "rsub-after-pooling", "neg-of-relu"),
        (["vela", "5.2.0"], "abs-before-a-sum-in-16-bits", "a-perceptron-in-16-bits"),
        (["crash", "cumsum"], "cumsum-in-16-bits", "cumsum-of-a-split"),
    ],
)
def test_each_word_narrows_the_list(capsys, words, found, left_out):
    names = listed(capsys, *words)
    assert found in names
    assert left_out not in names


def test_it_says_so_when_nothing_fits(capsys):
    assert listed(capsys, "no such thing") == []
