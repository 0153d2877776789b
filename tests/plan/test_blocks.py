"""Fused blocks of mobile networks compute what their layers say."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py.device import threads
from tests.support.checks import close, open_both


def pointwise(filters, activation="linear"):
    return f"[convolutional] filters={filters} size=1 activation={activation} batch_normalize=1 "


def depthwise(channels, size=3, stride=1, activation="leaky", padding=None):
    window = f"size={size} stride={stride} padding={size // 2 if padding is None else padding}"
    return f"[convolutional] filters={channels} groups={channels} {window} activation={activation} batch_normalize=1 "


def excitation(channels):
    return f"[avgpool] {pointwise(4, 'swish')} {pointwise(channels, 'logistic')} [scale_channels] from=-4 "


def kernels_of(write, layers, shape):
    model, net, x = open_both(write, layers, shape, gpu=False)
    close(dn.network_predict(net, x)[0], model.forward(x)[-1])
    (plan,) = net.executor.plans.values()
    return [op.kernel for op in plan.stages["forward"]]


@pytest.mark.parametrize(
    ("layers", "kernels"),
    [
        (pointwise(8) + pointwise(24, "relu6") + depthwise(24) + pointwise(8) + "[shortcut] from=0", "convolve block"),
        (depthwise(4, stride=2) + pointwise(12), "block"),
        (pointwise(24) + depthwise(24) + pointwise(16) + depthwise(16) + pointwise(8), "block block"),
        (
            pointwise(24, "swish") + depthwise(24, 5, activation="swish") + excitation(24) + pointwise(8),
            "block avgpool convolve convolve fused",
        ),
        (pointwise(24) + depthwise(24) + pointwise(24) + "[shortcut] from=0", "convolve block"),
    ],
    ids=["residual", "no_expansion", "chain", "squeeze_and_excitation", "read_elsewhere"],
)
def test_blocks_are_fused(layers, kernels, write, monkeypatch):
    monkeypatch.setattr(threads, "_count", 2)
    found = kernels_of(write, layers, (2, 4, 32, 20))
    assert [kernel.removeprefix("convolve_") for kernel in found] == kernels.split()


def test_random_blocks(write, monkeypatch):
    monkeypatch.setattr("darknet_py.device.cpu.conv.block.MIN_ROWS", 1)

    @settings(max_examples=60)
    @given(st.data())
    def check(data):
        def draw(*choices):
            return data.draw(st.sampled_from(choices))

        monkeypatch.setattr(threads, "_count", draw(1, 2, 5))
        wide, size, activation = draw(3, 16, 40, 70), draw(2, 3, 5, 7), draw("relu", "swish", "relu6")
        layers = pointwise(wide, activation) + draw("", "[dropout] ", "[maxpool] size=1 stride=1 ")
        layers += depthwise(wide, size, draw(1, 1, 2, 3), activation, padding=draw(None, None, 0, size - 1))
        layers += draw("", excitation(wide)) + draw("", pointwise(draw(5, 24), activation))
        layers += draw("", "[route] layers=-1,-1")
        kernels_of(write, layers, (draw(1, 3), draw(2, 9), draw(7, 16, 23), draw(7, 12, 61)))

    check()
