"""Published models on the command line."""

from argparse import Namespace
from pathlib import Path

from darknet_py.cli.common import print_json, print_table
from darknet_py.cli.sources import LISTS
from darknet_py.conversion.named import PRETRAINED, is_model_name, names_weights
from darknet_py.conversion.published import MODELS
from darknet_py.data import images, video

VERBS_WITH_WEIGHTS = "classify", "detect", "valid"


def models(args: Namespace) -> None:
    """List the published models that a name stands for."""
    if args.json:
        for name, model in MODELS.items():
            files = [file._asdict() for file in (model.cfg, model.weights) if file]
            facts = {"description": model.description, "licence": model.licence, "classes": model.names}
            print_json({"name": name, **facts, "files": files})
        return
    rows = [(name, len(model.names), model.description, model.licence) for name, model in MODELS.items()]
    print_table([("name", "classes", "trained on", "licence"), *rows], left=(0, 2, 3))
    print("\nhf:timm/NAME stands for one of timm's classifiers on the Hugging Face hub.")


def _gives_weights(words: list[str]) -> bool:
    """Whether the words after a cfg hold its weights. Their file may have any name, if it comes first."""
    if any(word.endswith(".weights") or word == PRETRAINED for word in words):
        return True
    if not words:
        return False
    first = Path(words[0])
    is_source = first.suffix.lower() in {*images.SUFFIXES, *video.SUFFIXES, *LISTS}
    return names_weights(words[0]) or (first.is_file() and not is_source)


def imply_pretrained(argv: list[str]) -> list[str]:
    """A model's name with no weights after it means its own: `detect NAME x` is `detect NAME pretrained x`."""
    if len(argv) < 2 or argv[0] not in VERBS_WITH_WEIGHTS:
        return argv
    options_first = argv[1].startswith("-")
    for i in range(1, len(argv) if options_first else 2):
        if is_model_name(argv[i]) and not _gives_weights(argv[i + 1 :]):
            return [*argv[: i + 1], PRETRAINED, *argv[i + 1 :]]
        if is_model_name(argv[i]):
            break
    return argv
