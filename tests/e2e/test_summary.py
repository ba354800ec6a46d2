"""What scripts and monitors get from a report."""

import json
import os
import subprocess

from .harness import ProbeTest

HOSTILE = "a'b\"c $(touch owned) `touch owned` | \\ \n second line"


def fault(scope, *hosts, **more):
    return {
        "id": "gpu-at-fault",
        "severity": "error",
        "confidence": "proven",
        "scope": scope,
        "title": "bad",
        "hosts": hosts,
    } | more


class Summary(ProbeTest):
    def setUp(self):
        self.folder = self.new_folder()

    def summary(self, view, *findings, flags=(), **more):
        ranks = [{"rank": rank, "host": f"n{rank // 2}.example.org"} for rank in range(6)]
        report = {"schema": 1, "findings": findings, "status": "failed", "ranks": ranks} | more
        (self.folder / "report.json").write_text(json.dumps(report))
        return self.ncclprobe("summary", view, ".", *flags, folder=self.folder)

    def test_only_culprits_are_excluded_and_only_proven_ones_drained(self):
        n0, n1, n2 = (f"n{number}.example.org" for number in range(3))
        cases = [
            (fault("host", n1), "n1", True),
            (fault("gpu", n1, ranks=[3]), "n1", True),
            (fault("gpu", n2), "n2", False),
            (fault("link", n1, links=[[2, 3]]), "n1", True),
            (fault("link", n1, n2, links=[[2, 4]]), "n1,n2", False),
            (fault("host", n1, confidence="likely"), "n1", False),
            (fault("host", n1, confidence="likely", explains="nccl-hang"), "", False),
            (fault("host", n1, confidence="suspect"), "", False),
            (fault("host", n1, severity="warning"), "", False),
            (fault("host", n1, untested=True), "", False),
            (fault("host", n0, n1, n2), "", True),
            (fault("config", n1), "", False),
            (fault("host", n1, id="driver-mismatch"), "n1", False),
            (fault("host", n1, id="rank-crashed"), "", False),
            (fault("fabric", n1, id="nccl-error"), "", False),
            (fault("fabric", n1, id="firewall"), "n1", False),
        ]
        for finding, excluded, drained in cases:
            with self.subTest(finding):
                self.assertEqual(self.summary("exclude", finding).stdout.strip(), excluded)
                reason = self.summary("drain-reason", finding, flags=["--host", "n1"])
                self.assertEqual((reason.code, reason.stdout), (0, "ncclprobe: gpu-at-fault: bad\n" if drained else ""))

    def test_what_cannot_be_answered_is_refused(self):
        for run, word in [
            (self.summary("drain-reason"), "--host"),
            (self.summary("drain-reason", flags=["--host", "n9"]), "n9"),
            (self.summary("exclude", fault("host", "n[0-9]")), "n[0-9]"),
            (self.summary("workaround", workaround={"env": {"a[$(id)]": None}}), "a[$(id)]"),
            (self.summary("colour"), "colour"),
            (self.ncclprobe("summary", "status", "absent"), "absent"),
        ]:
            self.assertEqual((run.code, run.stdout), (3, ""))
            self.assertIn(word, run.stderr)

    def test_the_workaround_can_be_sourced_whatever_it_holds(self):
        workaround = {
            "env": {"NCCL_A": HOSTILE, "NCCL_B": None},
            "per_host": {os.uname().nodename: {"NCCL_C": "=eth0"}, "*": {"NCCL_C": "any"}, HOSTILE: {"NCCL_C": "no"}},
            "nccl_lib": "/a b/libnccl.so.2",
            "caveats": ["x\ntouch owned"],
        }
        self.summary("workaround", fault("host", title=HOSTILE), workaround=workaround, flags=["--to", "fix.sh"])
        show = 'NCCL_B=1 LD_PRELOAD=old; . ./fix.sh; printf "%s;" "$NCCL_A" "${NCCL_B-unset}" "$NCCL_C" "$LD_PRELOAD"'
        for shell in ("sh", "bash"):
            shown = subprocess.check_output([shell, "-c", show], cwd=self.folder, text=True, stderr=subprocess.DEVNULL)
            self.assertEqual(shown, f"{HOSTILE};unset;=eth0;/a b/libnccl.so.2:old;")
        self.assertFalse((self.folder / "owned").exists())

    def test_hostile_text_breaks_no_line(self):
        finding = fault("host", "n1.example.org", HOSTILE, title=HOSTILE)
        self.assertRegex(self.summary("nagios", finding).stdout, r"\ANCCLPROBE CRITICAL - [^|\n]*\| [\w= ]*\n\Z")
        self.assertRegex(self.summary("drain-reason", finding, flags=["--host", "n1"]).stdout, r'\A[^"\n]+\n\Z')
        label = r'\w+="([^"\\]|\\["\\])*"'
        for line in self.summary("prometheus", finding).stdout.splitlines():
            self.assertRegex(line, rf"^(# (HELP|TYPE) .*|ncclprobe_\w+\{{{label}(,{label})*\}} [\d.e+]+)$")


class ProbeFlags(ProbeTest):
    def test_nagios_and_prometheus(self):
        for spec, state, code in [("healthy", "OK", 0), ("corrupt,transport=p2p", "CRITICAL", 2)]:
            run = self.ncclprobe("--simulate", spec, "-e", "4K", "--no-bisect", "--nagios", "--prometheus", "m.prom")
            self.assertEqual(run.code, code)
            self.assertRegex(run.stdout, rf"\ANCCLPROBE {state} - \w+ \(simulated.* \| ranks=4 .*\n\Z")
            self.assertIn(f'ncclprobe_status{{simulated="true"}} {code}\n', (run.folder / "m.prom").read_text())

    def test_nagios_gets_its_line_after_bad_usage_too(self):
        for flags in (["-e", "12X"], ["--simulate", "healthy", "--ranks", "9"]):
            run = self.ncclprobe("--nagios", *flags)
            self.assertEqual(run.code, 3)
            self.assertRegex(run.stdout, r"\ANCCLPROBE UNKNOWN - .*\n\Z")
