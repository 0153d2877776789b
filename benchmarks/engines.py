"""Each engine in its best set-up, as a function from a NumPy batch to NumPy outputs."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from darknet_py.arrays import Host
from darknet_py.network import Network, output_layers

Run = Callable[..., Any]
ENDS = "softmax", "cost", "yolo", "region"
RATE = 1e-6  # the weights stay sane
INT8, INT8_INPUTS = "int8.onnx", "int8-inputs.onnx"

# The peers send no usage reports. OpenVINO's come from its converter, which it imports if it can.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]


class Job(NamedTuple):
    cfg: str
    size: tuple[int, int] | None
    train: bool
    threads: int
    folder: Path  # with the model in each engine's format, and the batch
    gpu: bool = False
    device: int | None = None  # of OpenCL


def raw_outputs(net: Network) -> list[int]:
    """The layers before the heads or the softmax. The peers stop there."""
    return [l.index - (l.type.name in ENDS) for l in output_layers(net)]


def ours(job: Job, x: Host, precision: int = 32) -> Run:
    """The whole network is timed. With `raw`, inference stops where the peers do."""
    import darknet_py as dn

    dn.set_threads(job.threads)
    net = dn.load_network(
        job.cfg, job.folder / "net.weights", job.gpu, device=job.device, train=job.train, size=job.size
    )
    if not job.train:
        net.precision = precision
        return lambda raw=False: dn.network_predict(net, x, raw_outputs(net) if raw else None)
    net.solver.subdivisions, net.solver.learning_rate, truth = 1, RATE, np.load(job.folder / "truth.npy")
    return lambda: dn.train_batch(net, x, truth)


def pytorch(job: Job, x: Host, channels_last: bool, tf32: bool = False) -> Run:
    """A detector's loss is only the mean square of its outputs, which favours PyTorch."""
    import torch

    torch.set_num_threads(job.threads)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    torch.backends.cudnn.benchmark, device = True, "cuda" if job.gpu else "cpu"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = tf32
    model = torch.load(job.folder / "model.pt", weights_only=False).to(device, memory_format=layout).train(job.train)

    def forward() -> Any:
        return model(torch.from_numpy(x).to(device).contiguous(memory_format=layout))

    if not job.train:
        return torch.inference_mode()(lambda: [y.cpu().numpy() for y in forward()])  # type: ignore[no-any-return]
    truth = torch.from_numpy(np.load(job.folder / "truth.npy")).to(device)
    labels, adam = truth.argmax(1), (job.folder / "adam").exists()
    kind = torch.optim.Adam if adam else functools.partial(torch.optim.SGD, momentum=0.9)
    optimizer = kind(model.parameters(), RATE, weight_decay=5e-4, fused=True)

    def step() -> None:
        optimizer.zero_grad()
        ys = forward()
        if truth.ndim == 2:
            torch.nn.functional.cross_entropy(ys[0].flatten(1), labels).backward()
        else:
            torch.stack([y.square().mean() for y in ys]).sum().backward()
        optimizer.step()

    return step


def onnx_runtime(job: Job, x: Host, file: str = "model.onnx") -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.log_severity_level = 3  # errors only: quantising leaves unused constants, and each gets a warning
    session = onnxruntime.InferenceSession(job.folder / file, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})


def open_vino(job: Job, x: Host, file: str = "model.onnx", float32: bool = True) -> Run:
    import openvino

    options = {"INFERENCE_NUM_THREADS": job.threads, "PERFORMANCE_HINT": "LATENCY"}
    if float32:  # the default is bfloat16 on a CPU that has it
        options["INFERENCE_PRECISION_HINT"] = "f32"
    request = openvino.Core().compile_model(job.folder / file, "CPU", options).create_infer_request()
    return lambda: list(request.infer(x, share_inputs=True).values())


def tencent_ncnn(job: Job, x: Host) -> Run:
    import ncnn

    net, names = ncnn.Net(), (job.folder / "ncnn.txt").read_text().split()
    net.opt.num_threads = job.threads
    for option in ("vulkan_compute", "fp16_storage", "fp16_packed", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    net.load_param(str(job.folder / "ncnn.param"))
    net.load_model(str(job.folder / "ncnn.bin"))

    def one(image: Host) -> list[Host]:
        with net.create_extractor() as extractor:
            extractor.input("b0", ncnn.Mat(image))
            return [np.array(extractor.extract(name)[1]) for name in names]

    return lambda: [np.stack(ys) for ys in zip(*map(one, x), strict=True)]


def open_cv(job: Job, x: Host) -> Run:
    import cv2

    cv2.setNumThreads(job.threads)
    net = cv2.dnn.readNetFromONNX(str(job.folder / "model.onnx"))
    names = sorted(net.getUnconnectedOutLayersNames())

    def run() -> Any:
        net.setInput(x)
        return net.forward(names)

    return run


def tiny_grad(job: Job, x: Host) -> Run:
    from tinygrad_model import compile_model

    return compile_model(job.cfg, job.folder / "net.weights", job.size, x)


Engines = dict[str, tuple[str, Callable[[Job, Host], Run]]]  # by name: the module that it needs, and its maker
ENGINES: Engines = {
    "ours": ("numba", ours),
    "PyTorch": ("torch", functools.partial(pytorch, channels_last=False)),
    "PyTorch channels-last": ("torch", functools.partial(pytorch, channels_last=True)),
    "ONNX Runtime": ("onnxruntime", onnx_runtime),
    "OpenVINO": ("openvino", open_vino),
    "ncnn": ("ncnn", tencent_ncnn),
    "OpenCV": ("cv2", open_cv),
}
REDUCED_ENGINES: Engines = {
    "ours 16": ("numba", functools.partial(ours, precision=16)),
    "ONNX Runtime int8": ("onnxruntime", functools.partial(onnx_runtime, file=INT8)),
    "OpenVINO int8": ("openvino", functools.partial(open_vino, file=INT8, float32=False)),
    "OpenVINO int8 inputs": ("openvino", functools.partial(open_vino, file=INT8_INPUTS, float32=False)),
    "OpenVINO default": ("openvino", functools.partial(open_vino, float32=False)),
}
GPU_ENGINES: Engines = {
    **{name: ENGINES[name] for name in ("ours", "PyTorch", "PyTorch channels-last")},
    "PyTorch TF32": ("torch", functools.partial(pytorch, channels_last=True, tf32=True)),
    "tinygrad": ("tinygrad", tiny_grad),
}
# A second set-up, and the engine in whose column it is shown if it is the faster.
VARIANTS = {"PyTorch channels-last": "PyTorch", "OpenVINO int8 inputs": "OpenVINO int8"}
