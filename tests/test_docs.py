"""The manual's Python and its commands run, and its links lead somewhere."""

import dataclasses
import functools
import re
import shlex
from types import SimpleNamespace

import numpy as np
import pytest

import darknet_py as dn
from darknet_py.cli.arguments import parse_arguments
from darknet_py.device import view
from darknet_py.layers import LAYER_TYPES
from tests.support import reference
from tests.support.checks import ROOT, check_forward, check_gradients, close, open_both
from tests.support.manual import blocks, set_up_examples

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PARSED_ONLY = "opencl.md", "mpi.md"  # their commands run in the tests of OpenCL and of ranks


def commands(page):
    return list(map(shlex.split, re.findall(r"(?:darknet-py|run\.py) ([^&\n]*)", "".join(blocks(page, "sh")))))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) and page.name not in PARSED_ONLY], ids=lambda page: page.name
)
def test_commands_run(page, run, monkeypatch):
    """In their page's order. Training is cut short."""
    set_up_examples(monkeypatch)
    for words in commands(page):
        shorter = ["--max-batches", 1, "--batch", 2] if words[0] == "train" else []
        assert run(*words, *shorter).out


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(LAYER_TYPES, "mirror", None)  # so that it is taken out again
    monkeypatch.setitem(LAYER_TYPES, "cube", None)
    set_up_examples(monkeypatch)
    names = {}
    for example in blocks(page, "python"):
        exec(example, names)
    assert names["dn"] is dn


def test_the_example_layer_learns(write, gpu, monkeypatch):
    exec(blocks(ROOT / "docs/new-layer.md", "python")[0], names := {})
    monkeypatch.setitem(LAYER_TYPES, "mirror", names["MIRROR"])
    monkeypatch.setattr(reference.Model, "mirror", lambda self, s, x: s("scale") * x[..., ::-1], raising=False)
    layers = "[convolutional] filters=4 size=3 activation=tanh [mirror] scale=2 [route] layers=0,1 [cost]"
    for check in (check_forward, check_gradients):
        check(*open_both(write, layers, (2, 3, 6, 7), gpu))


@pytest.fixture
def cube(tmp_path, monkeypatch):
    """The names that the examples of a new layer define, with [cube] in the reference too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(LAYER_TYPES, "mirror", None)
    monkeypatch.setitem(LAYER_TYPES, "cube", None)

    def reference_cube(model, section, x):
        return model.array("gain", x.shape[1])[:, None, None] * x**3

    monkeypatch.setattr(reference.Model, "cube", reference_cube, raising=False)
    names = {}
    for example in blocks(ROOT / "docs/new-layer.md", "python"):
        exec(example, names)
    return names


def forward_with_kernels(l, s):
    """The cube again, going back and forth between kernels and NumPy."""
    output = s.dev.pick(l.output, l.output_gpu)
    s.dev.multiply(s.input, s.input, output, l.out_shape, view(l.out_shape), False, False)
    l.output *= l.gain.values
    s.dev.multiply(output, s.input, output, l.out_shape, view(l.out_shape), False, False)


@pytest.mark.parametrize("style", ["as documented", "varies", "with kernels"])
def test_the_numpy_layer_learns(style, cube, write, gpu):
    def make_varying(section, setup):
        l = cube["make_cube_layer"](section, setup)
        l.varies = True
        return l

    if style == "varies":
        LAYER_TYPES["cube"] = dataclasses.replace(cube["CUBE"], make=make_varying)
    if style == "with kernels":
        cube["CUBE"] = dataclasses.replace(cube["CUBE"], forward=forward_with_kernels)
    conv = "[convolutional] filters=4 size=3 pad=1 activation=tanh"
    layers = f"{conv} [cube] {conv} [route] layers=0,2 [cube] [route] layers=3,4 [cost]"
    model, net, x = open_both(write, layers, (2, 3, 6, 7), gpu)
    for scale in range(1, 5):
        close(dn.network_predict(net, x / scale)[0], model.forward(x / scale)[-2])
    check_forward(model, net, x)
    check_gradients(model, net, x)


def test_a_layer_that_pulls_and_pushes_is_told_what_to_do(cube, write, gpu):
    def forward(l, s):
        l.output[...] = 2 * s.dev.pull(l.output, l.output_gpu)
        s.dev.push(l.output, l.output_gpu)

    cube["CUBE"] = dataclasses.replace(cube["CUBE"], forward=forward)
    net = dn.load_network(write("[net] inputs=2 [cube]"), gpu=gpu)
    with pytest.raises(dn.DarknetError, match="no pull: read and write a layer's tensors as arrays"):
        dn.network_predict(net, np.ones((1, 2)))


def test_the_l1_example_learns(gpu):
    (example,) = [block for block in blocks(ROOT / "docs/python.md", "python") if "dn.backward" in block]
    on_device = SimpleNamespace(**vars(dn) | {"load_network": functools.partial(dn.load_network, gpu=gpu)})
    names = {"np": np, "dn": on_device}
    exec(example, names)
    assert names["net"].gpu == gpu
    assert names["losses"][-1] < 0.95 * names["losses"][0]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links(page):
    for words in commands(page):
        assert callable(parse_arguments(words).verb)
    for file, heading in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        titles = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text("utf-8"), re.M)
        assert not heading or heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
