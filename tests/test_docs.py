"""The manual's Python runs, its commands parse, and its links lead somewhere."""

import re
import shlex
import shutil

import pytest

from darknet_py.cli.arguments import parse_arguments
from darknet_py.layers import LAYER_TYPES
from tests.support import reference
from tests.support.checks import ROOT, check_forward, check_gradients, open_both

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(LAYER_TYPES, "mirror", None)  # so that it is taken out again
    monkeypatch.setitem(LAYER_TYPES, "cube", None)
    shutil.copytree(ROOT / "data/images", "data/images")
    names = {}
    for example in blocks(page, "python"):
        exec(example, names)
    assert "dn" in names and len(list(tmp_path.iterdir())) > 1


def test_the_example_layer_learns(write, gpu, monkeypatch):
    exec(blocks(ROOT / "docs/new-layer.md", "python")[0], names := {})
    monkeypatch.setitem(LAYER_TYPES, "mirror", names["MIRROR"])
    monkeypatch.setattr(reference.Model, "mirror", lambda self, s, x: s("scale") * x[..., ::-1], raising=False)
    layers = "[convolutional] filters=4 size=3 activation=tanh [mirror] scale=2 [route] layers=0,1 [cost]"
    for check in (check_forward, check_gradients):
        check(*open_both(write, layers, (2, 3, 6, 7), gpu))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links(page):
    for command in re.findall(r"(?:darknet-py|run\.py) ([^&\n]*)", "".join(blocks(page, "sh"))):
        assert callable(parse_arguments(shlex.split(command)).verb)
    for file, heading in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        titles = re.findall(r"^#+ (.*)", (page.parent / file if file else page).read_text("utf-8"), re.M)
        assert not heading or heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
