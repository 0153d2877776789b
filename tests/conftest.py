import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def opencl():
    from darknet_py.gpu.platforms import list_devices

    if not list_devices():
        pytest.skip("no OpenCL device")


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
        path.write_text("\n".join(text.split()) + "\n")
        return path

    return write
