import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import darknet_py as dn
from darknet_py.cfg import read_cfg
from darknet_py.network.parser import parse_network

NET = "[net] width=8 height=8 channels=3"  # four lines


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (f"{NET} [convolutonal]", 5, "is not a known section (did you mean convolutional?)"),
        (f"{NET} [conv] filters=1O", 6, "filters=1O is not a whole number"),
        (f"{NET} [conv] filters=3.9", 6, "is not a whole number"),
        (f"{NET} [conv] filters=0", 6, "must be at least 1"),
        (f"{NET} [conv] filters=99999999999", 6, "must be at most"),
        (f"{NET} [conv] activation=laeky", 6, "did you mean leaky?"),
        (f"{NET} [conv] coordconv=1", 6, "coordconv=1 is not supported"),
        (f"{NET} [conv] filters=4 groups=2", 7, "must divide"),
        (f"{NET} [conv] size=9", 5, "has no output left from an input of 8x8x3. The nearest that works is width 9"),
        (f"{NET} [conv] [route] layers=1", 7, "must name earlier layers"),
        (f"{NET} [conv] [route]", 6, "needs layers="),
        (f"{NET} [conv] [max] stride=2 [route] layers=0,1", 8, "cannot join 8x8x1 from layer 0 and 4x4x1"),
        (f"{NET} [max] size=2 padding=3", 7, "must be at most 2"),
        (f"{NET} [connected] output=2000000000", 5, "the limit is 2^31"),
        (f"{NET} learning_rate=0,01 [avg]", 5, "did you mean 0.01?"),
        (f"{NET} learning_rate=nan [avg]", 5, "is not a number"),
        (f"{NET} policy=steps [avg]", 5, "needs `steps`"),
        (f"{NET} solver_mode=TPU [avg]", 5, "is not one of cpu, gpu"),
        (f"{NET} filters [avg]", 5, "expected [section] or key=value"),
        ("[net] width=8 [avg]", 1, "needs width, height and channels"),
        ("[conv] filters=1", 1, "starts with a [net]"),
        (NET, 1, "is not followed by any layer"),
    ],
)
def test_a_mistake_names_its_file_and_line(text, line, message, write):
    path = write(text)
    with pytest.raises(dn.DarknetError, match=f"^{re.escape(str(path))}:{line}: .*{re.escape(message)}"):
        dn.load_network(path)


def test_a_misspelt_key_is_reported(write, caplog):
    dn.load_network(write(f"{NET} [conv] fliters=4"))
    assert "net.cfg:6: fliters is not a key of [conv], and is ignored (did you mean filters?)" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(encoding, newline, tmp_path):
    lines = ["[net]", "# caf\u00e9", "", "inputs\t= 3 # \u00e9", " [ connected ]", "output=2#1", "output=5"]
    (tmp_path / "a.cfg").write_bytes(newline.join(lines).encode(encoding))
    assert dn.load_network(tmp_path / "a.cfg").layers[0].weights.shape == (1, 1, 3, 2)


@pytest.mark.parametrize(
    ("name", "floats"),
    # Darknet's published files; VGG-19 and ResNet-18 as their papers define them, plus ResNet's rolling statistics.
    [
        ("alexnet", 62378344),
        ("vgg-16", 138357544),
        ("vgg-19", 143667240),
        ("darknet19", 20856776),
        ("resnet18", 11699112),
    ],
)
def test_shipped_networks_have_the_published_size(name, floats, run):
    output = run("summary", name, "--json")
    assert json.loads(output.out)["weight_floats"] == floats and not output.err


KEYS = ["filters", "size", "stride", "pad", "padding", "groups", "dilation", "layers", "from", "output", "share_index"]
KEYS += ["group_id", "crop_width", "xnor", "antialiasing", "dropblock", "reduction"]
VALUES = st.sampled_from(["0", "1", "2", "3", "-1", "-2", "-1,-2", "1000", "2147483647", "1e9", "x", ","])
SECTIONS = ["conv", "max", "avg", "conn", "soft", "route", "shortcut", "crop", "cost", "lrn", "dropout", "batchnorm"]
SECTIONS += ["se", "depthwise", "route_lhalf", "implicit_add", "shift_channels"]


@given(st.lists(st.tuples(st.sampled_from(SECTIONS), st.dictionaries(st.sampled_from(KEYS), VALUES)), max_size=5))
def test_any_cfg_is_read_or_refused_with_its_line(write, layers):
    text = " ".join(f"[{name}] " + " ".join(map("=".join, keys.items())) for name, keys in layers)
    try:
        net = parse_network(read_cfg(write(f"{NET} [conv] filters=6 {text}")), train=True)
    except dn.DarknetError as error:
        assert re.search(r"net\.cfg:\d+: ", str(error))
    else:
        assert all(0 < l.out_shape.size < 2**31 for l in net.layers)
