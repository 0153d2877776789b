"""Tiny networks with the numbers that C Darknet gives for them. See golden/README.md."""

import json
from pathlib import Path

import numpy as np

import darknet_py as dn

GOLDEN = Path(__file__).parents[1] / "golden"
CASES = [cfg.parent.name for cfg in sorted(GOLDEN.glob("*/net.cfg"))]


def open_case(name, gpu, train=False):
    folder = GOLDEN / name
    net = dn.load_network(folder / "net.cfg", folder / "net.weights", gpu, train=train)
    return net, np.load(folder / "case.npz"), json.loads((folder / "meta.json").read_text())
