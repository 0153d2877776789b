"""What a run is made from: a cfg, a published model that is fitted to the data, or a Caffe solver."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from darknet_py.cfg import Section, read_cfg, read_sections
from darknet_py.conversion.draft import Draft
from darknet_py.conversion.named import find_cfg, find_model, names_weights
from darknet_py.data.examples import ExampleSet
from darknet_py.data.reader import Source, backup_folder
from darknet_py.data.settings import PREPROCESSING_KEYS
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike, read_text
from darknet_py.network import Network
from darknet_py.network.ranks import Ranks
from darknet_py.training.checkpoint import Options
from darknet_py.training.folder import RunFolder


@dataclass
class RunInputs:
    sections: list[Section]  # [net] and the layers
    weights: PathLike | None
    data: Source | ExampleSet
    files: dict[Path, bytes] = field(default_factory=dict)  # for a new run to write, such as a cfg made for it
    draft: Draft | None = None  # a solver's network, which holds its first weights


def _is_solver(cfg: PathLike) -> bool:
    return Path(cfg).suffix.lower() == ".prototxt"


def run_folder(cfg: PathLike, data: PathLike | None, out: PathLike | None) -> RunFolder:
    if _is_solver(cfg):
        from darknet_py.conversion.caffe.solver import solver_prefix

        prefix = solver_prefix(Path(cfg))
        return RunFolder(Path(out or prefix.parent), prefix.name)
    return RunFolder(Path(out or backup_folder(data) or "backup"), Path(cfg).stem)


def find_files(cfg: PathLike, weights: PathLike | None, resume: bool) -> tuple[PathLike, PathLike | None]:
    """The cfg and the weights that names such as `yolov4-tiny` and `pretrained` stand for."""
    if not resume:
        files = find_model(cfg, weights)
        return files.cfg, files.weights
    if weights and not names_weights(weights):  # a name may stay, so that a run's first command can be repeated
        raise DarknetError("weights start a new run, and --resume goes on from a checkpoint. Give only one of them")
    return find_cfg(cfg), None


def made_inputs(text: str, weights: PathLike | None, data: Source, run: RunFolder) -> RunInputs:
    """With a cfg that was made for the run, and that the run keeps in its folder."""
    return RunInputs(read_sections(run.cfg, text)[1:], weights, data, {run.cfg: text.encode()})


def read_inputs(
    cfg: PathLike, weights: PathLike | None, data: PathLike | None, options: Options, run: RunFolder
) -> RunInputs:
    """From a cfg, or from a solver."""
    if not _is_solver(cfg):
        return RunInputs(read_cfg(cfg), weights, data)
    from darknet_py.conversion.caffe.solver import read_recipe

    caffemodel = None
    if weights and Path(weights).suffix != ".weights":
        caffemodel = weights
        weights = None
    recipe = read_recipe(Path(cfg), caffemodel, data, options.size, options.seed)
    draft = recipe.draft
    return RunInputs(draft.sections(run.cfg), weights, recipe.data, draft.cfg_files(run.cfg), draft)


def _keep_preprocessing(net: Section, earlier_cfg: str) -> None:
    """A solver's run that resumes goes on seeing its images as the text of the cfg that it began with says."""
    for earlier in read_sections(net.path, earlier_cfg)[1:2]:
        for key in PREPROCESSING_KEYS:
            net.options.pop(key, None)
            if key in earlier.options:
                net.options[key] = earlier.options[key]


def kept_cfg(run: RunFolder, ranks: Ranks) -> str:
    """The text of the cfg in the run's folder, which only rank 0 may be able to read."""
    return ranks.broadcast(read_text(run.cfg) if ranks.rank == 0 else "")


def resumed_inputs(
    cfg: PathLike, weights: PathLike | None, data: PathLike | None, options: Options, run: RunFolder, ranks: Ranks
) -> RunInputs:
    """For training from the run's own checkpoint. A solver is read again, but for its images' preprocessing."""
    inputs = read_inputs(cfg, weights, data, options, run)
    if inputs.draft and ranks.broadcast(run.cfg.is_file()):
        _keep_preprocessing(inputs.sections[0], kept_cfg(run, ranks))
    return inputs


@contextlib.contextmanager
def first_weights(
    net: Network,
    inputs: RunInputs,
) -> Iterator[PathLike | None]:
    """The file to load, or None for fresh weights. Only rank 0 loads one."""
    if net.ranks.rank > 0:
        yield None
    elif inputs.weights or not inputs.draft:
        yield inputs.weights
    else:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "first.weights")
            with path.open("wb") as file:
                inputs.draft.write_weights(file, np.random.default_rng(net.solver.seed))
            yield path
