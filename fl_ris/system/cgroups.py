"""The limits that a container or a batch job puts on this process, on Linux."""

import math
from collections.abc import Iterator
from pathlib import Path

ROOT = Path("/")


def cores() -> float:
    """Infinite without a quota."""
    quotas = [_numbers(folder / "cpu.max") for folder in _folders("")]
    for folder in _folders("cpu"):
        quotas.append(
            _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        )
    return min((q[0] / q[1] for q in quotas if len(q) == 2), default=math.inf)


def memory_bytes() -> float:
    """Infinite without a limit."""
    files = [folder / "memory.max" for folder in _folders("")]
    files += [folder / "memory.limit_in_bytes" for folder in _folders("memory")]
    return min((limit for file in files for limit in _numbers(file)), default=math.inf)


def _folders(controller: str) -> Iterator[Path]:
    """Our group and those above it, whose limits hold too. Version 2's controller has no name."""
    for line in _text(ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for above in (group, *group.parents):
                yield ROOT / "sys/fs/cgroup" / controller / above


def _numbers(file: Path) -> list[int]:
    """Without "max" and -1, which stand for no limit."""
    return [int(word) for word in _text(file).split() if word.isdigit()]


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8")
    except OSError:
        return ""
