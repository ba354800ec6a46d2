"""Makes the reports of a fleet from one that the simulator wrote."""

import copy
import json
import time

from .harness import ProbeTest

HOUR = 3600
SIMULATED = {}


def stamp(hours_ago):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - hours_ago * HOUR))


def of_host(report, host, hours_ago=1, copies=1.0, allreduce=1.0, simulated=False):
    """A one-host report as another host would have written it. The factors scale its rates."""
    own = json.dumps(report["ranks"][0]["host"])
    report = json.loads(json.dumps(report).replace(own, json.dumps(host)))
    for link in report["links"]:
        link["gbps"] = {method: rate * copies for method, rate in link["gbps"].items()}
    for trial in report["trials"]:
        trial["busbw"] = trial["busbw"] and trial["busbw"] * allreduce
    return report | {"created": stamp(hours_ago), "simulated": simulated}


def save(folder, name, report):
    (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / name / "report.json").write_text(json.dumps(report, sort_keys=True))
    return folder / name


class FleetTest(ProbeTest):
    def simulated(self, spec, *arguments, gpus=2):
        """Gives the report of a run, which is made once for all tests."""
        key = (spec, arguments, gpus)
        if key not in SIMULATED:
            flags = ["--simulate", spec, "-g", gpus, "-b", "1M", "--stall-timeout", "30", "--out", "out", *arguments]
            SIMULATED[key] = self.ncclprobe(*flags).report
        return copy.deepcopy(SIMULATED[key])

    def healthy(self, host, **changes):
        return of_host(self.simulated("healthy"), host, **changes)

    def failed(self, host, **changes):
        return of_host(self.simulated("corrupt,rank=1", "--no-bisect"), host, **changes)

    def untested(self, host, **changes):
        return of_host(self.simulated("healthy", "--nccl-lib", "/absent", "--stages", "init"), host, **changes)

    def folder_of(self, *reports):
        folder = self.new_folder()
        for index, report in enumerate(reports):
            save(folder, f"run{index}", report)
        return folder

    def peers(self, count=6):
        return [self.healthy(f"gpu{index:02}", copies=1 + index % 3 / 100) for index in range(1, count + 1)]

    def fleet(self, *arguments):
        """Gives the JSON, with the exit code and the rows by host added."""
        run = self.ncclprobe("fleet", "--json", *arguments)
        result = json.loads(run.stdout)
        return result | {"code": run.code, "rows": {row["host"]: row for row in result["hosts"]}, "stderr": run.stderr}

    def statuses(self, *arguments):
        return {host: row["status"] for host, row in self.fleet(*arguments)["rows"].items()}

    def text(self, *arguments):
        """Gives the table with its lines joined."""
        return " ".join(self.ncclprobe("fleet", *arguments).stdout.split())
