"""The history that the health check keeps for `fleet`. Scripts stand in for scontrol and logger."""

import shlex

from .fleets import FleetTest
from .harness import PROBE
from .slurm import SCRIPTS


class History(FleetTest):
    def setUp(self):
        self.folder = self.new_folder()
        self.reports_folder = self.folder / "reports"

    def check(self, spec, history=2, answer="echo State=IDLE LastBusyTime=1"):
        for name, script in (("scontrol", answer), ("logger", "true")):
            (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (self.folder / name).chmod(0o755)
        settings = {"reports": self.reports_folder, "spare_reports": self.folder / "spare", "NCCLPROBE": PROBE}
        lines = [f"{key}={shlex.quote(str(value))}" for key, value in settings.items()]
        lines += [f"PATH={shlex.quote(str(self.folder))}:$PATH", f"history={history}"]
        lines += [f"options=(--simulate {shlex.quote(spec)} -g 2 -e 1M --stall-timeout 10)"]
        (self.folder / "conf").write_text("\n".join(lines))
        environment = {"NCCLPROBE_CONF": str(self.folder / "conf"), "SLURMD_NODENAME": "gpu7"}
        run = self.start([SCRIPTS / "ncclprobe-health-check"], environment).finish()
        self.assertEqual(run.code, 0, run.output)

    def kept(self):
        return sorted(path.name.split("-")[3] for path in (self.reports_folder / "gpu7" / "history").iterdir())

    def test_it_is_bounded_and_passes_do_not_push_out_a_fault(self):
        self.check("corrupt,rank=1")
        self.assertEqual(self.fleet(self.reports_folder)["exclude"], "gpu7")
        for _ in range(3):
            self.check("healthy")
        self.assertEqual(self.kept(), ["failed", "healthy", "healthy"])
        (row,) = self.fleet(self.reports_folder)["hosts"]
        self.assertEqual((row["status"], row["node"], row["runs"], row["blamed"]), ("healthy", "gpu7", 3, 1))
        self.check("healthy", history=0)
        self.assertFalse((self.reports_folder / "gpu7" / "history").exists())

    def test_a_test_that_a_job_disturbed_does_not_count(self):
        self.check("healthy")
        self.check("corrupt,rank=1", answer="echo State=IDLE LastBusyTime=$$")
        self.assertEqual(self.kept(), ["healthy"])
        self.assertEqual(set(self.statuses(self.reports_folder).values()), {"healthy"})
