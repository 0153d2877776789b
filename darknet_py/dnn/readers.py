"""Opening a model's files."""

import os
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

from darknet_py.arrays import Host
from darknet_py.dnn.from_caffe import CaffeImporter
from darknet_py.dnn.from_darknet import DarknetImporter
from darknet_py.dnn.net import Importer, Net
from darknet_py.errors import DarknetError
from darknet_py.files import PathLike

Source = PathLike | bytes | bytearray | Host  # a file, or its contents
TEXT_SUFFIXES = {".cfg": "darknet", ".prototxt": "caffe"}
WEIGHTS_SUFFIXES = {".weights": "darknet", ".caffemodel": "caffe"}


def _read(importer: Callable[[Path, Path | None], Importer], text: Source, weights: Source | None, *names: str) -> Net:
    """Contents are put in files of these `names`, which last as long as the Net: a new target reads them again."""
    folder = None
    paths: list[Path | None] = []
    for source, name in zip((text, weights), names, strict=True):
        if source is None or isinstance(source, str | os.PathLike):
            paths.append(Path(source).absolute() if source else None)
        else:
            folder = folder or tempfile.TemporaryDirectory()
            path = Path(folder.name, name)
            path.write_bytes(bytes(source))
            paths.append(path)
    if paths[0] is None:
        raise DarknetError(f"the model's {Path(names[0]).suffix} file is needed")
    net = Net(importer(paths[0], paths[1]))
    if folder:
        weakref.finalize(net, folder.cleanup)
    return net


def readNetFromDarknet(cfgFile: Source, darknetModel: Source | None = None) -> Net:
    net = _read(DarknetImporter, cfgFile, darknetModel, "model.cfg", "model.weights")
    net.network  # noqa: B018 (it reads the weights now, so that a wrong file is reported here)
    return net


def readNetFromCaffe(prototxt: Source, caffeModel: Source | None = None) -> Net:
    return _read(CaffeImporter, prototxt, caffeModel, "model.prototxt", "model.caffemodel")


READERS: dict[str, Callable[[Source, Source | None], Net]] = {"darknet": readNetFromDarknet, "caffe": readNetFromCaffe}


def readNet(model: Source, config: Source = "", framework: Source = "") -> Net:
    """The two files in either order; or a framework's name, then the contents of its weights and of its text file."""
    text: Source
    weights: Source
    if not isinstance(config, str | os.PathLike):
        name = str(model).lower()
        text, weights = framework, config
    else:
        text, weights = config, model
        if Path(str(model)).suffix.lower() in TEXT_SUFFIXES or Path(config).suffix.lower() in WEIGHTS_SUFFIXES:
            text, weights = model, config
        by_suffix = TEXT_SUFFIXES.get(Path(str(text)).suffix.lower())
        by_suffix = by_suffix or WEIGHTS_SUFFIXES.get(Path(str(weights)).suffix.lower(), "")
        name = str(framework).lower() or by_suffix
    if name not in READERS:
        raise DarknetError(
            f"{model!s} is no Darknet model (.cfg, .weights) and no Caffe model (.prototxt, .caffemodel). "
            "OpenCV's own cv2.dnn still reads ONNX, TensorFlow and TFLite"
        )
    return READERS[name](text, weights)
