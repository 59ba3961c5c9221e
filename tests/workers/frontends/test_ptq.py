"""What `equalize`, `correct_bias` and `clip` do to a prepared graph."""

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from oprig import ptq


class Block(nn.Module):
    """A sum, a gate and a mean lie between its layers, and one layer is called twice."""

    def __init__(self):
        super().__init__()
        self.first, self.beside = nn.Conv2d(3, 8, 1), nn.Conv2d(3, 8, 1, bias=False)
        self.gate, self.depthwise = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 16, 3, groups=8)
        self.grouped, self.twice = nn.Conv2d(16, 8, 1, groups=2), nn.Conv2d(8, 8, 1)

    def forward(self, x):
        x = torch.relu(self.first(x) + self.beside(x))
        x = x * self.gate(x.mean((2, 3), keepdim=True)).sigmoid()
        x = self.grouped(nn.functional.max_pool2d(self.depthwise(x).relu(), 2))
        return self.twice(self.twice(nn.functional.hardswish(x)))


def uneven():
    """Half of the hidden channels are a hundred times as large, and count as much."""
    model = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 4, bias=False))
    gain = torch.tensor([100.0, 1] * 16)
    model[0].weight.data *= gain[:, None]
    model[0].bias.data *= gain
    model[2].weight.data /= gain
    return model


def prepared(model, samples, *, per_channel=True, biases=False):
    module = torch.export.export(model.eval(), samples[0]).module(check_guards=False)
    if biases:
        ptq.add_biases(module)
    quantizer = EthosUQuantizer(EthosUCompileSpec("ethos-u55-128"))
    quantizer.set_global(get_symmetric_quantization_config(per_channel))
    return prepare_pt2e(module, quantizer)


def on_all(model, samples):
    with torch.no_grad():
        return torch.stack([model(*sample) for sample in samples])


def drawn(*shape):
    return [(torch.randn(shape),) for _ in range(32)]


@pytest.fixture(autouse=True)
def _seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize("per_channel", [True, False])
def test_equalizing_changes_the_weights_and_not_the_floats(per_channel):
    model, samples = Block(), drawn(1, 3, 6, 6)
    want, module = on_all(model, samples), prepared(model, samples, per_channel=per_channel)
    convolutions = [node for node in module.graph.nodes if ptq.op_of(node) == "conv2d"]

    def weights():
        return [getattr(module, node.args[1].args[0].target).clone() for node in convolutions]

    before = weights()
    ptq.equalize(module, samples)
    assert not any(map(torch.equal, before, weights()))
    torch.testing.assert_close(on_all(module, samples), want)
    torch.testing.assert_close(on_all(model, samples), want, atol=0, rtol=0)


def error_with(model, samples, *steps, **options):
    module = prepared(model, samples, biases=ptq.correct_biases in steps, **options)
    if ptq.equalize in steps:
        ptq.equalize(module, samples)
    if ptq.clip in steps:
        ptq.clip(module)
    on_all(module, samples)
    if ptq.correct_biases in steps:
        ptq.correct_biases(module, samples)
    return on_all(convert_pt2e(module), samples) - on_all(model, samples)


@pytest.mark.parametrize("per_channel", [True, False])
def test_equalizing_rescues_weak_channels(per_channel):
    model, samples = uneven(), drawn(1, 8)
    plain = error_with(model, samples, per_channel=per_channel)
    assert (
        error_with(model, samples, ptq.equalize, per_channel=per_channel).norm() < plain.norm() / 3
    )


def test_a_corrected_bias_leaves_no_mean_error_even_where_the_layer_had_none():
    model, samples = uneven(), drawn(1, 8)
    plain, corrected = error_with(model, samples), error_with(model, samples, ptq.correct_biases)
    assert corrected.mean(0).norm() < plain.mean(0).norm() / 10


def test_clipping_spends_the_range_where_the_activation_varies():
    model, samples = nn.Sequential(nn.Linear(8, 8), nn.Hardswish()), drawn(1, 8)
    model[0].bias.data[0] = -100
    assert error_with(model, samples, ptq.clip).norm() < error_with(model, samples).norm() / 5


def test_the_simulation_gives_what_the_converted_model_does():
    samples = drawn(1, 3, 6, 6)
    on_all(module := prepared(Block(), samples), samples)
    rounding = ptq.roundings(module)
    with torch.no_grad():
        (got,) = ptq.simulate(
            module, ptq.stacked(samples), lambda n, x: rounding.get(n, lambda y: y)(x)
        )
    want = on_all(convert_pt2e(module), samples)
    # Only the biases, which it leaves in floats, move a few values by one LSB.
    assert (got != want).float().mean() < 0.1
    assert (got - want).abs().max() < (want.max() - want.min()) / 100
