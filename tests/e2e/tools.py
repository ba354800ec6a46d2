"""The real launchers that Debian lacks. `scripts/test-tools` installs them from conda-forge."""

import os
import unittest
from pathlib import Path

from .harness import BUILD

TOOLS = Path(os.environ.get("NCCLPROBE_TEST_TOOLS", BUILD / "test-tools"))
OPEN_MPI_5 = Path(os.environ.get("NCCLPROBE_TEST_OPEN_MPI_5", BUILD / "test-open-mpi-5"))
PROMTOOL = Path(os.environ.get("NCCLPROBE_TEST_PROMTOOL", BUILD / "test-promtool"))


def unavailable(reason):
    """Skips the test loudly, except in CI, where it fails."""
    if os.environ.get("CI"):
        raise AssertionError(reason)
    raise unittest.SkipTest(f"*** {reason} ***")


def tool(name, prefix=TOOLS):
    path = prefix / "bin" / name
    if not path.exists():
        unavailable(f"needs {path}: see docs/testing.md")
    return str(path)
