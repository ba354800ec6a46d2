#!/usr/bin/env python3
"""Times the verdict for each fault of a make-believe fabric, under real NCCL on one GPU. It needs root.

usage: fabric_faults.py NCCLPROBE SOFT_HOST VERBS_FOLDER NCCL [CASE]...
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HOSTS = 4
WITHOUT_FABRIC = ("--stages", "p2p,init,collective")


class Case(NamedTuple):
    fault: str
    cards: int = 4
    link: str = "ib"
    flags: tuple[str, ...] = ()
    gid_index: str = ""


CASES = {
    "healthy": Case(""),
    "skipped": Case("", flags=WITHOUT_FABRIC),
    "dead": Case("drop,host=2,nic=1"),
    "dead-of-8": Case("drop,host=1,nic=0", cards=8),
    "corrupt": Case("corrupt,host=1,nic=0,min-bytes=4096"),
    "flap": Case("flap,host=1,nic=0,after=500000"),
    "large": Case("drop,host=3,min-bytes=1025"),
    "mtu": Case("drop,host=3,mtu=1024"),
    "ring-pair": Case("drop,hosts=0-3"),
    "other-pair": Case("drop,hosts=1-3"),
    "rails": Case("drop,cross-rail"),
    "gid": Case("drop,gid=0", link="roce", gid_index="0"),
    "memlock": Case("memlock,host=2"),
    "dead-unseen": Case("drop,host=2,nic=1", flags=WITHOUT_FABRIC),
}


def measure(name: str, program: str, soft_host: str, verbs: str, nccl: str) -> None:
    case = CASES[name]
    environment = os.environ | {"FABRIC_FAULT": case.fault, "NCCL_SOCKET_IFNAME": "lo"}
    if case.gid_index:
        environment["NCCL_IB_GID_INDEX"] = case.gid_index
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--share-gpu", "-e", "4M", "--budget", "150", "--nccl-lib", nccl, "--out", f"{folder}/out"]
        command = ["mpirun"]
        for host in range(HOSTS):
            command += [":"] * (host > 0) + ["-np", "1", sys.executable, soft_host, verbs]
            command += [str(host), str(case.cards), case.link, program, *flags, *case.flags]
        start = time.monotonic()
        stage_end = 0.0
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or []:
                print(line, end="", file=sys.stderr)
                if line.startswith("fabric") and not stage_end:
                    stage_end = time.monotonic() - start
        seconds = time.monotonic() - start
        report = json.loads(Path(folder, "out", "report.json").read_text())
    findings = [f"{one['id']} ({one['confidence']})" for one in report["findings"] if one["severity"] != "info"]
    notes = [one["id"] for one in report["findings"] if one["id"] == "rails-not-routed"]
    cure = report["workaround"]
    way_round = f"{cure['env'] or cure['per_host']} ({cure['confidence']})" if cure else "no setting"
    print(f"{name}: stage {stage_end:.1f} s, verdict {seconds:.1f} s, {report['status']}", findings + notes, way_round)


def main() -> None:
    if len(sys.argv) < 5:
        sys.exit(__doc__)
    program, soft_host, verbs, nccl, *names = sys.argv[1:]
    for name in names or CASES:
        measure(name, program, soft_host, verbs, nccl)


if __name__ == "__main__":
    main()
