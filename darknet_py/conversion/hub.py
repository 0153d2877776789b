"""Models from the Hugging Face hub."""

import re
from pathlib import Path

from darknet_py.conversion.draft import Draft
from darknet_py.conversion.output import convert_once
from darknet_py.conversion.timm import draft_timm, find_family, read_config
from darknet_py.errors import DarknetError, extra, log

PREFIX = "hf:"
IMAGENET_NAMES = "microsoft/resnet-50"  # timm's own repositories leave the 1,000 names out


def _download(repository: str, name: str) -> Path:
    hub = extra("huggingface_hub", "hub")
    try:
        return Path(hub.hf_hub_download(repository, name))
    except Exception as error:  # the hub's own, its HTTP client's, and the system's
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise DarknetError(f"cannot get {name} of {repository} from the Hugging Face hub: {reason}") from None


def draft_from_hub(source: str) -> Draft:
    repository = source.removeprefix(PREFIX)
    log.info("Fetching and converting %s.", repository)
    config = read_config(_download(repository, "config.json"))
    find_family(config, source)  # refuses another family before its weights are downloaded
    draft = draft_timm(_download(repository, "model.safetensors"), config, source)
    if not draft.names and draft.shape(draft.last).c == 1000:
        labels = read_config(_download(IMAGENET_NAMES, "config.json"))["id2label"]
        draft.names = [labels[str(i)].split(",")[0] for i in range(1000)]
    return draft


def cached_model(source: str) -> tuple[Path, Path]:
    """The cfg and weights of `hf:NAME`."""
    stem = re.sub(r"[^\w.-]", "--", source.removeprefix(PREFIX))
    return convert_once(stem, lambda: draft_from_hub(source))
