"""Starts each rank on a make-believe host, whose RDMA cards are those of tests/soft_verbs."""

import os
import sys
import unittest

from .harness import BUILD, PROBE, ROOT

needs_root = unittest.skipUnless(os.geteuid() == 0, "*** make-believe RDMA cards need root ***")


def on_soft_hosts(arguments, hosts=4, cards=2, link="ib", options=None):
    """The command line. `options` maps a host to further options of soft_host.py, or to a command that wraps ours."""
    tool = [sys.executable, ROOT / "tests" / "soft_verbs" / "soft_host.py", BUILD / "tests" / "soft_verbs"]
    command = ["mpirun"]
    for host in range(hosts):
        own = (options or {}).get(host, [])
        command += [":"] * (host > 0) + ["-np", "1", *tool, host, cards, link, *own, PROBE, "--out", "out", *arguments]
    return command


def cards_of(finding):
    return [(nic["host"], nic["device"]) for nic in finding["nics"]]


def fabric_of(run):
    return next(entry["data"] for entry in run.report["stage_results"] if entry["stage"] == "fabric")
