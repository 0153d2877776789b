from argparse import Namespace

from darknet_py.cli.common import open_network
from darknet_py.inference.text import generate_pieces


def generate(args: Namespace) -> None:
    """Write text with a recurrent network."""
    unwritten = [args.prompt]  # it waits for the first piece, which shows that the arguments are good

    def write(piece: str) -> None:
        print(*unwritten, piece, sep="", end="", flush=True)
        unwritten.clear()

    generate_pieces(open_network(args), args.prompt, args.length, args.temperature, args.seed or 0, write)
    write("\n")
