from argparse import Namespace

from darknet_py.cli.common import print_json
from darknet_py.network.ranks import join_ranks
from darknet_py.training import run

OPTIONS = "data", "out", "max_batches", "epochs", "batch", "lr", "size", "seed", "resume", "gpu", "device"


def train(args: Namespace) -> None:
    """Train a network, or fine-tune a published one."""
    options = {name: getattr(args, name) for name in OPTIONS}
    result = run.train(args.cfg, args.start, set=dict(args.set or ()), progress=True, **options)
    if join_ranks().rank:
        return
    if args.json:
        files = {"cfg": str(result.cfg), "weights": str(result.weights), "best": str(result.best)}
        print_json({**files, "updates": result.updates, "loss": result.loss, **result.metrics})
    else:
        metrics = "".join(f", {name} {value:.4f}" for name, value in result.metrics.items())
        print(f"{result.weights}: {result.updates} updates, loss {result.loss:.4g}{metrics}")
