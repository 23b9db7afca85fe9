"""How much of the host's memory this process may still take."""

import contextlib
import gc
import os
from collections.abc import Iterator
from pathlib import Path

# By cgroup controller (version 2 names none): the file with the limit, and the line of memory.stat with what is held.
_CGROUP_NAMES = {"": ("memory.max", "anon"), "memory": ("memory.limit_in_bytes", "total_rss")}


def free_host_bytes(root: Path = Path("/")) -> int:
    """A container or a cluster's job is killed at its own limit, however much the machine has free."""
    try:
        machine = _entry(root / "proc/meminfo", "MemAvailable:") * 1024
    except (OSError, KeyError):  # not Linux
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 2**62
    return max(min([machine, *_room_in_cgroups(root)]), 0)


def _room_in_cgroups(root: Path) -> Iterator[int]:
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller in _CGROUP_NAMES:
            limit, held = _CGROUP_NAMES[controller]
            for group in (Path(own), *Path(own).parents):
                folder = root / "sys/fs/cgroup" / controller / group.relative_to("/")
                with contextlib.suppress(OSError, KeyError, ValueError):  # it is hidden, or its limit is "max"
                    yield int((folder / limit).read_text()) - _entry(folder / "memory.stat", held)


def _entry(path: Path, name: str) -> int:
    return int(dict(line.split()[:2] for line in path.read_text().splitlines())[name])


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """For importing and tracing, which make many objects and drop few: a search for garbage would only slow them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
