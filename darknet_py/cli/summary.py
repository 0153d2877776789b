from argparse import Namespace

from darknet_py.cli.common import print_json, print_table
from darknet_py.conversion.named import read_network
from darknet_py.layer import Layer
from darknet_py.network.budget import weight_bytes
from darknet_py.network.parser import parse_network
from darknet_py.network.resize import declared_memory, set_size_and_batch


def _floats(l: Layer) -> int:
    return sum(p.values.size for p in l.params)


def summary(args: Namespace) -> None:
    """Show a network's layers, shapes, parameters, arithmetic and memory."""
    net = parse_network(read_network(args.cfg, args.size), args.train)
    set_size_and_batch(net, args.size, args.batch)
    floats, (n, h, w, c) = sum(map(_floats, net.layers)), net.shape
    if args.json:
        layers = [{"type": l.type.name, "output": [l.out_shape.c, *l.out_shape[1:3]]} for l in net.layers]
        print_json({"input": [c, h, w], "layers": layers, "weight_floats": floats})
        return
    rows: list[list[object]] = [
        ["", "layer", "from", "output", "parameters", "MFLOP"],
        ["", "input", "", net.shape, "", ""],
    ]
    for l in net.layers:
        sources = ",".join(map(str, l.sources)) if l.sources != [l.index - 1] else ""
        work = [f"{_floats(l):,}" if l.params else "", f"{l.multiplies / 5e5:,.1f}" if l.multiplies else ""]
        rows.append([l.index, l.type.name, sources, l.out_shape, *work])
    print_table(rows, left=(1, 2))
    memory = weight_bytes(net) + declared_memory(net, net.shape).declared_bytes
    print(f"\n{floats:,} parameters, {sum(l.multiplies for l in net.layers) / 5e8:.3g} GFLOP per image")
    print(f"At most {memory / 2**20:,.1f} MB of arrays for {'training' if args.train else 'inference'} at batch {n}")
