"""The memory limit at which the kernel kills a process, whoever set it: Docker, Kubernetes or systemd."""

import functools
from pathlib import PurePosixPath

from soak.sidecar import procfs

_UNLIMITED = 2**60  # cgroup v1 writes "no limit" as nearly 2**63


def memory_limit_mb(pid: int, proc: str = "/proc") -> float | None:
    """The least limit of its cgroup and of those above it, in v1 or v2."""
    files = _limit_files(procfs.read(f"{proc}/{pid}/cgroup"), proc)
    limits = (procfs.read(each).strip() for each in files)
    return min((int(each) / 2**20 for each in limits if each.isdigit() and int(each) < _UNLIMITED), default=None)


@functools.lru_cache(1024)
def _limit_files(membership: str, proc: str) -> list[str]:
    lines = (line.split(":", 2) for line in membership.splitlines())
    groups = {name: path for __, controllers, path in lines for name in controllers.split(",")}
    v1 = "memory" in groups
    group, file = PurePosixPath(groups.get("memory" if v1 else "", "")), "memory.limit_in_bytes" if v1 else "memory.max"
    files = []
    for line in procfs.read(f"{proc}/self/mountinfo").splitlines():
        mount, __, system = (part.split() for part in line.partition(" - "))
        fits = system[0] == "cgroup" and "memory" in system[-1].split(",") if v1 else system[0] == "cgroup2"
        # Inside a container, the mount's root is the container's own cgroup.
        if fits and group.is_relative_to(mount[3]) and ".." not in group.parts:
            below = group.relative_to(mount[3])
            files += [f"{mount[4]}/{each}/{file}" for each in (below, *below.parents)]
    return files
