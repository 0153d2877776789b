import signal

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from PIL import Image

from darknet_py.cli import main
from tests.support.checks import LIMITS, force_limits

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
signal.signal(signal.SIGINT, signal.default_int_handler)  # tests press Ctrl-C, which a background job would ignore


def pytest_addoption(parser):
    parser.addoption("--device", type=int, help="the OpenCL device to test, in place of the best")
    parser.addoption("--limits", choices=LIMITS, default="own", help="treat the OpenCL device as another kind")
    parser.addoption("--tile", type=int, help="use this one of that kind's tiles wherever it can run")


@pytest.fixture(scope="session")
def opencl(request, tmp_path_factory):
    from darknet_py.device.opencl import convolution, costs, platforms, tiles, tuned

    if not platforms.list_devices():
        pytest.skip("no OpenCL device")
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("tuned")
        patch.setattr(tuned, "folder", lambda: folder)
        if (index := request.config.getoption("device")) is not None:
            patch.setattr(platforms, "_rank", lambda device: (device == platforms.list_devices()[index], True, 0))
        force_limits(patch, **LIMITS[request.config.getoption("limits")])
        if (number := request.config.getoption("tile")) is not None:

            def choices(limits, problem):
                wanted = list(tiles.default_tiles(limits))[number]
                return sorted(costs.choices(limits, problem), key=lambda choice: choice.tile != wanted)

            patch.setattr(convolution, "choices", choices)
        yield


@pytest.fixture(scope="session", params=[False, True], ids=["cpu", "opencl"])
def gpu(request):
    if request.param:
        request.getfixturevalue("opencl")
    return request.param


@pytest.fixture
def write(tmp_path):
    """Writes a cfg, or another file, in which spaces stand for line breaks."""

    def write(text, name="net.cfg"):
        path = tmp_path / name
        path.write_text("\n".join(text.split()) + "\n", "utf-8")
        return path

    return write


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder. Returns stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        code, output = main([str(word) for word in words]), capsys.readouterr()
        assert code == status, output.err
        return output

    return run


@pytest.fixture
def colours(tmp_path):
    """Class folders of noisy red, green and blue images."""
    rng = np.random.default_rng(0)
    for channel, name in enumerate(["red", "green", "blue"]):
        (tmp_path / "colours" / name).mkdir(parents=True)
        for i in range(10):
            pixels = rng.integers(0, 120, (12 + i, 20 - i, 3), np.uint8)
            pixels[:, :, channel] += 130
            Image.fromarray(pixels).save(tmp_path / "colours" / name / f"{i}.png")
    return tmp_path / "colours"


@pytest.fixture
def tiny(write):
    """A classifier that learns `colours` in a moment."""
    net = "[net] batch=8 subdivisions=2 width=8 height=8 channels=3 learning_rate=0.05 max_batches=40 angle=5 hue=.02"
    layers = "[conv] filters=8 size=3 batch_normalize=1 activation=leaky [dropout] probability=.1 [avgpool]"
    return write(f"{net} {layers} [connected] output=3 activation=linear [softmax]", "tiny.cfg")
