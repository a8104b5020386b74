"""How many cores this process really has."""

import contextlib
import math
import os
import re
from pathlib import Path

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may run on, at most its share among this host's ranks."""
    own, ranks = _affinity(0), ranks_on_this_host()
    # A launcher may have bound each rank to cores of its own, which must not be divided again.
    together = _number("SLURM_CPUS_ON_NODE") or max(own, _affinity(os.getppid()))
    return max(1, min(own, math.ceil(min(together, _quota())) // ranks))


def ranks_on_this_host() -> int:
    return _number("LOCAL_WORLD_SIZE") or _slurm_tasks_here()


def _affinity(process: int) -> int:
    try:
        return len(os.sched_getaffinity(process))
    except (AttributeError, OSError):  # macOS has no such call.
        return os.cpu_count() or 1


def _number(variable: str) -> int:
    text = os.environ.get(variable, "").strip()
    return int(text) if text.isdecimal() else 0


def _slurm_tasks_here() -> int:
    """Slurm's tasks on this node. "2(x3),1" means two on each of three nodes, then one."""
    node, listed = _number("SLURM_NODEID"), os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    for tasks, nodes in re.findall(r"([1-9]\d*)(?:\(x(\d+)\))?", listed):
        if (node := node - int(nodes or 1)) < 0:
            return int(tasks)
    return 1


def _quota() -> float:
    """The least CPU time, in cores, that this process's cgroup or one above it is allowed."""
    least, lines = math.inf, []
    with contextlib.suppress(OSError):
        lines = os.fsdecode(_OWN_CGROUPS.read_bytes()).splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:  # Version 2
            root, names = _CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, names = _CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may see its own cgroup as the root, under the path that it has on the host.
        for folder in ((own := Path(path.lstrip("/"))), *own.parents):
            with contextlib.suppress(OSError, ValueError):  # No limit is "max", or -1.
                text = " ".join((root / folder / name).read_text("ascii") for name in names)
                quota, period = map(int, text.split())
                least = min(least, quota / period if quota > 0 else math.inf)
    return least
