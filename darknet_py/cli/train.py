from argparse import Namespace

from darknet_py.cli.common import print_json
from darknet_py.network.ranks import join_ranks
from darknet_py.training import run


def train(args: Namespace) -> None:
    """Train a network."""
    names = "data", "out", "max_batches", "batch", "size", "seed", "resume", "gpu", "device"
    result = run.train(args.cfg, args.start, progress=True, **{name: getattr(args, name) for name in names})
    if join_ranks().rank:
        return
    if args.json:
        files = {"weights": str(result.weights), "best": str(result.best)}
        print_json({**files, "updates": result.updates, "loss": result.loss, **result.metrics})
    else:
        metrics = "".join(f", {name} {value:.4f}" for name, value in result.metrics.items())
        print(f"{result.weights}: {result.updates} updates, loss {result.loss:.4g}{metrics}")
