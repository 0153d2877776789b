"""Cores and memory, as the systems describe them."""

import os

import psutil
import pytest

from darknet_py.device import machine


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Stands in for Linux's /sys and /proc."""
    monkeypatch.setattr(machine, "SYSFS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")

    def system(files, cpus=range(64)):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(machine, "core_speeds", lambda: machine._linux_speeds(set(cpus)))

    return system


CGROUPS = {
    "version 2 in a container": {"own": "0::/", "fs/cgroup/cpu.max": "250000 100000", "fs/cgroup/memory.max": 1 << 20},
    "version 2 under Slurm": {
        "own": "0::/slurm/job_7/step_0",
        "fs/cgroup/slurm/job_7/cpu.max": "300000 100000",
        "fs/cgroup/slurm/job_7/memory.max": 1 << 20,
        "fs/cgroup/slurm/job_7/step_0/cpu.max": "max 100000",
        "fs/cgroup/slurm/job_7/step_0/memory.max": "max",
    },
    "version 1 in a container": {
        "own": "5:cpuset:/docker/ab\n4:cpu,cpuacct:/docker/ab\n3:memory:/docker/ab\n0::/",
        "fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 150000,
        "fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 50000,
        "fs/cgroup/memory/memory.limit_in_bytes": 1 << 20,
    },
    "version 1 on a host": {
        "own": "4:cpu:/a/b\n3:memory:/c",
        "fs/cgroup/cpu/cpu.cfs_quota_us": -1,
        "fs/cgroup/cpu/cpu.cfs_period_us": 100000,
        "fs/cgroup/cpu/a/cpu.cfs_quota_us": 300000,
        "fs/cgroup/cpu/a/cpu.cfs_period_us": 100000,
        "fs/cgroup/memory/memory.limit_in_bytes": 9223372036854771712,
        "fs/cgroup/memory/c/memory.limit_in_bytes": 1 << 20,
    },
}


@pytest.mark.parametrize("name", CGROUPS)
def test_control_groups_limit_cores_and_memory(name, system):
    system(CGROUPS[name])
    assert machine.best_thread_count() == 3
    assert machine.usable_memory() == 1 << 20


def intel(performance, efficient):
    """The performance cores come first, with two hardware threads each."""
    files = {}
    for cpu in range(2 * performance):
        first = cpu // 2 * 2
        files[f"devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"] = f"{first}-{first + 1}"
    if efficient:
        files["devices/cpu_atom/cpus"] = f"{2 * performance}-{2 * performance + efficient - 1}"
    return files, range(2 * performance + efficient)


def arm(*capacities):
    files = {f"devices/system/cpu/cpu{cpu}/cpu_capacity": value for cpu, value in enumerate(capacities)}
    return files, range(len(capacities))


@pytest.mark.parametrize(
    ("files", "cpus", "threads"),
    [
        pytest.param({}, range(6), 6, id="no topology"),
        pytest.param(*intel(8, 0), 8, id="SMT"),
        pytest.param(intel(8, 0)[0], [0, 1, 2, 4], 3, id="SMT under an affinity mask"),
        pytest.param(*intel(8, 4), 8, id="a few efficiency cores"),
        pytest.param(*intel(2, 8), 10, id="mostly efficiency cores"),
        pytest.param(*arm(*[414] * 4, *[1024] * 4), 4, id="big and little"),
        pytest.param(*arm(*[250] * 4, 900, 900, 900, 1024), 4, id="prime, big and little"),
    ],
)
def test_the_default_number_of_threads(files, cpus, threads, system):
    system(files, cpus)
    assert machine.best_thread_count() == threads


def test_apple_silicon():
    class Libc:
        def sysctlbyname(self, name, value, *_):
            value._obj.value = {b"hw.perflevel0.physicalcpu": 4, b"hw.perflevel1.physicalcpu": 6}[name]

    assert machine._macos_speeds(Libc()) == [1] * 4 + [machine.EFFICIENCY_CORE] * 6


def test_this_machine():
    assert 1 <= machine.best_thread_count() <= len(machine.core_speeds()) <= os.cpu_count()
    assert 0 < machine.usable_memory() <= psutil.virtual_memory().total
