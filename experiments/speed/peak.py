"""A process's peak memory."""

import resource
from pathlib import Path


def peak_gigabytes() -> float:
    """The most that has been resident so far."""
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, `ru_maxrss` starts at the parent's
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0]) / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9
