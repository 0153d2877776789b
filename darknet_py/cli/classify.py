"""The `classify` verb."""

from argparse import Namespace

from darknet_py.arrays import Host
from darknet_py.cli.common import open_network, print_json
from darknet_py.cli.sources import expand, heading, run_stills, watch, where
from darknet_py.data.images import complain
from darknet_py.data.video import Source
from darknet_py.errors import DarknetError
from darknet_py.inference.classifier import classifier_fit, predictions, scorer
from darknet_py.network import Network


def _report(net: Network, args: Namespace, scores: Host, source: Source, frame: int | None = None) -> None:
    best = predictions(net, scores, args.top)
    if args.json:
        print_json({**where(source, frame), "predictions": [p._asdict() for p in best]})
    else:
        print(heading(source, frame), *(f"{p.score:8.2%}  {p.name}" for p in best), sep="\n", flush=True)


def classify(args: Namespace) -> None:
    """Name the best classes of images and videos."""
    sources = expand(args.sources, args.camera)
    net = open_network(args)
    fit = classifier_fit(net)
    problems = []
    for source, scores in run_stills(net, sources, fit, scorer(net)):
        try:
            if isinstance(scores, DarknetError):
                raise scores
            if scores is not None:
                _report(net, args, scores, source)
                continue
            for number, (_, frame_scores, _) in enumerate(watch(net, source, fit, scorer(net))):
                _report(net, args, frame_scores, source, number)
        except DarknetError as error:
            problems.append(str(error))  # the other sources still get their answers
    complain(problems)
