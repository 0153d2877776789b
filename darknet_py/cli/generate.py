import itertools
from argparse import Namespace

from darknet_py.cli.common import open_network
from darknet_py.inference.text import generate_pieces


def generate(args: Namespace) -> None:
    """Write text with a recurrent network."""
    pieces = generate_pieces(open_network(args), args.prompt, args.length, args.temperature, args.seed or 0)
    for piece in itertools.chain([args.prompt + next(pieces, "")], pieces, "\n"):
        print(piece, end="", flush=True)
