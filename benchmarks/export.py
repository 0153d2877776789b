"""The files of one job: the batch, and the same weights in each engine's format."""

import importlib.util
import logging
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from engines import INT8, INT8_INPUTS, Job, raw_outputs

import darknet_py as dn
from darknet_py.arrays import Host
from darknet_py.network import purpose

PRODUCTS = ["Conv", "Gemm"]
# ONNX Runtime needs every tensor quantised. OpenVINO is often faster with only the products' inputs quantised.
QUANTISATIONS: dict[str, dict[str, Any]] = {
    INT8: {},
    INT8_INPUTS: {"op_types_to_quantize": PRODUCTS, "extra_options": {"OpTypesToExcludeOutputQuantization": PRODUCTS}},
}


def agree(ours: list[Host], theirs: Any) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(abs(a - np.reshape(b, a.shape)).max() <= 1e-4 * abs(a).max() for a, b in pairs)


def random_batch(net: dn.Network, batch: int, rng: np.random.Generator) -> Host:
    x = rng.random((batch * net.time_steps, net.shape.c, net.shape.h, net.shape.w), np.float32)
    if purpose(net) == "text model":
        x = (x == x.max(1, keepdims=True)).astype(np.float32)  # one-hot
    return x


def random_truth(net: dn.Network, count: int, rng: np.random.Generator) -> Host:
    """Eight boxes or one class for each image."""
    if net.heads:
        return np.dstack([rng.uniform(0.1, 0.6, (count, 8, 4)), np.zeros((count, 8))])
    classes = net.layers[raw_outputs(net)[0]].out_shape.flat.c
    return np.eye(classes, dtype="f")[rng.integers(classes, size=count)]


def export(job: Job, batch: int, int8: bool) -> None:
    """Write what the job's folder lacks."""
    job.folder.mkdir(parents=True, exist_ok=True)
    done = job.folder / "exported"
    if not done.exists():
        export_float32(job, batch)
        done.touch()
    if int8 and (job.folder / "model.onnx").exists() and importlib.util.find_spec("onnxruntime"):
        for file, options in QUANTISATIONS.items():
            if not (job.folder / file).exists():
                quantise(job.folder, file, options)


def export_float32(job: Job, batch: int) -> None:
    net = dn.load_network(job.cfg, gpu=False, size=job.size)
    rng = np.random.default_rng(0)
    x = random_batch(net, batch, rng)
    for l in net.layers:  # so that the values of a deep residual network stay near 1, as they do once trained
        if l.type.name == "shortcut" and net.layers[l.index - 1].params:
            net.layers[l.index - 1].params[-1].values *= 0.3
    dn.save_weights(net, job.folder / "net.weights")
    np.save(job.folder / "x.npy", x)
    if job.train:
        np.save(job.folder / "truth.npy", random_truth(net, len(x), rng))
        if net.solver.method.name == "ADAM":
            (job.folder / "adam").touch()
    if importlib.util.find_spec("torch"):
        export_torch(job, net, x)


def export_torch(job: Job, net: dn.Network, x: Host) -> None:
    import torch
    from ncnn_model import write_ncnn
    from torch_model import TorchModel

    torch.set_num_threads(job.threads)
    model = TorchModel(net).eval()
    if job.train:  # a training step has no outputs to compare later
        sample = x[: net.time_steps]
        with torch.no_grad():
            theirs = [y.numpy() for y in model(torch.from_numpy(sample))]
        assert agree(dn.network_predict(net, sample, raw_outputs(net)), theirs), "PyTorch's outputs differ"
    torch.save(model, job.folder / "model.pt")
    if job.train or job.gpu:
        return
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        names = {"input_names": ["x"], "output_names": [f"y{i}" for i in range(len(model.ends))]}
        torch.onnx.export(model, torch.from_numpy(x), job.folder / "model.onnx", dynamo=False, **names)
    try:
        write_ncnn(net, raw_outputs(net), job.folder)
    except NotImplementedError as error:
        print(f"No ncnn model is made of {error}", file=sys.stderr)


def set_batch(model: Any, batch: int) -> None:
    del model.graph.value_info[:]
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_value = batch


def quantise(folder: Path, file: str, options: dict[str, Any]) -> None:
    """Static int8 with a scale for each filter, calibrated on the first image."""
    import onnx
    from onnxruntime import quantization

    logging.disable(logging.WARNING)
    x = np.load(folder / "x.npy")
    model = onnx.load(folder / "model.onnx")
    set_batch(model, 1)
    batches = iter([{"x": x[:1]}])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    draft = folder / "draft.onnx"
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(model, draft, reader, per_channel=True, activation_type=unsigned, **options)
    model = onnx.load(draft)
    set_batch(model, len(x))
    onnx.save(model, draft)
    draft.replace(folder / file)
