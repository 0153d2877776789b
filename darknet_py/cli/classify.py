from argparse import Namespace

from darknet_py.cli.common import open_network, print_json
from darknet_py.data.images import complain, expand
from darknet_py.errors import DarknetError
from darknet_py.inference.classifier import predictions, score_images


def classify(args: Namespace) -> None:
    """Name the best classes of images."""
    files, net, problems = expand(args.images), open_network(args), []
    for file, scores in zip(files, score_images(net, files, len(files)), strict=True):
        if isinstance(scores, DarknetError):
            problems.append(str(scores))  # the other images still get their answers
        elif args.json:
            print_json({"file": file, "predictions": [p._asdict() for p in predictions(net, scores, args.top)]})
        else:
            print(file, *(f"{p.score:8.2%}  {p.name}" for p in predictions(net, scores, args.top)), sep="\n")
    complain(problems)
