"""The folder, the bundle, --redact and diff."""

import gzip
import json
import re
import subprocess

from .harness import ProbeTest
from .reports import BUNDLE, SAMPLE, Page, pack, sample, unpacked
from .test_watch import ABSENT, KILL, ranks_of

DOCUMENTS = {"report.json", "report.html", "ISSUE.md", "reproduce.sh"}
VERDICT = ("status", "findings", "workaround", "reproducer")
HOSTILE = "x'\"><script>alert(1)</script><img src=x>```\n# $(touch pwned) `touch pwned` \x1b]0;t\x07"
LOG = b"""oak7:11:12 [0] NCCL INFO Bootstrap: Using eth0:10.20.30.40<0>
oak7:11:12 [0] NCCL INFO NCCL_TOPO_FILE set by environment to /home/alice/topo.xml
elm9:11:12 [0] NCCL INFO GID fe80::c42:a1ff:fe00:1122 MAC 0c:42:a1:00:11:22 HF_TOKEN=hunter2
MASTER_ADDR=oak7.secretlab.example.com GPU-12345678-abcd-abcd-abcd-123456789abc
    Serial Number                         : 1320221098765
elm9:11:12 [0] misc/socket.cc:1 NCCL WARN socketStartConnect: Connect to 10.20.30.40<4567> failed : No route to host
"""


class ReportTest(ProbeTest):
    def written(self, source, *flags):
        """Runs analyze --out on a path, or on a report's JSON."""
        if isinstance(source, dict):
            text, source = json.dumps(source, sort_keys=True), self.new_folder() / "report.json"
            source.write_text(text)
        run = self.ncclprobe("analyze", source, "--out", "out", *flags)
        self.assertIn("to send", run.stdout, run.output)
        return run

    def opened(self, path):
        return json.loads(self.ncclprobe("analyze", "--json", path).stdout)

    def assert_same_verdict(self, one, other):
        self.assertEqual([one[key] for key in VERDICT], [other[key] for key in VERDICT])


class Folder(ReportTest):
    def test_a_failure_leaves_a_bundle_whose_script_fails_again(self):
        run = self.simulate("hang,transport=p2p", "--no-bisect", ranks=2)
        out = run.folder / "out"
        self.assertEqual({path.name for path in out.iterdir()}, DOCUMENTS | {"evidence", BUNDLE})
        self.assertIn(f"out/report.html\n            to send: out/{BUNDLE}", run.stdout)
        files = unpacked(out)
        self.assertEqual(set(files), {"report.json", *run.report["files"]} - {BUNDLE})
        self.assertEqual([name for name, text in files.items() if b"SIMULATED" not in text], ["report.json"])
        self.assert_same_verdict(self.opened(out / BUNDLE), run.report)
        answers = re.split(r"^### .*\n", files["ISSUE.md"].decode(), flags=re.MULTILINE)[1:]
        expected = ["hang", "rank-0.log", "--simulate", "2.27.7+cuda", "2 ranks", "NCCL WARN"]
        for answer, word in zip(answers, expected, strict=True):
            self.assertIn(word, answer)
        self.assertEqual(self.start([out / "reproduce.sh"]).finish().code, 2)

        self.ncclprobe("--simulate", "healthy", "--out", "out", "--overwrite", folder=run.folder)
        self.assertEqual({path.name for path in out.iterdir()}, {"report.json", "report.html", "evidence"})

    def test_files_of_others_are_never_overwritten(self):
        for name in ("report.html", "ISSUE.md", "reproduce.sh", "redaction-key.txt", BUNDLE):
            folder = self.new_folder()
            (folder / name).write_text("mine")
            run = self.ncclprobe("analyze", SAMPLE, "--out", folder, "--overwrite")
            self.assertEqual((run.code, (folder / name).read_text()), (3, "mine"))

    def test_schema_1_opens_whole(self):
        def assert_holds(new, old, where):
            if isinstance(old, dict | list):
                for key in old if isinstance(old, dict) else range(len(old)):
                    assert_holds(new[key], old[key], f"{where}/{key}")
            else:
                self.assertEqual(new, old, where)

        assert_holds(self.opened(SAMPLE / "report.json"), sample(), "report")
        assert_holds(self.opened(SAMPLE / BUNDLE), json.loads(unpacked(SAMPLE)["report.json"]), "bundle")
        again = unpacked(self.written(SAMPLE / BUNDLE).folder / "out")
        self.assertEqual(again["evidence/trial-1/rank-0.log"], unpacked(SAMPLE)["evidence/trial-1/rank-0.log"])

    def test_hostile_text_stays_text(self):
        report = sample()
        report = json.loads(json.dumps(report).replace(report["ranks"][0]["host"], json.dumps(HOSTILE)[1:-1]))
        report["ranks"][0]["settings"]["NCCL_X"] = report["findings"][0]["title"] = report["version"] = HOSTILE
        report["reproducer"]["command"] = "printf %s '" + HOSTILE.replace("'", "'\\''") + "' ; $(touch pwned)"
        log = self.new_folder() / "job.log"
        log.write_text("a:1:1 [0] x.cc:1 NCCL WARN " + HOSTILE)
        for run in (self.written(log), self.written(report)):
            out = run.folder / "out"
            page = Page((out / "report.html").read_text())
            self.assertEqual(page.all("script") + page.all("img"), [])
            self.assertIn("<script>alert(1)</script>", page.text)
            issue = (out / "ISSUE.md").read_text()
            prose = re.sub(r"^(`{3,})text\n.*?^\1$", "", issue, flags=re.DOTALL | re.MULTILINE)
            self.assertNotRegex(re.sub(r"(`+)(?!`).*?(?<!`)\1(?!`)", "", prose), "<script|pwned")
            script = subprocess.run([out / "reproduce.sh"], cwd=out, capture_output=True, text=True, check=False)
            self.assertFalse((out / "pwned").exists())
            diff = self.ncclprobe("diff", SAMPLE, out).output
            self.assertNotIn("\x1b", run.output + diff + issue + page.text + (out / "reproduce.sh").read_text())
        self.assertEqual(script.stdout, HOSTILE + ";$(touchpwned)")


class Archives(ReportTest):
    def test_an_archive_of_logs_is_read_as_logs(self):
        folder = self.new_folder()
        (folder / "job.log").write_bytes(LOG)
        packed = self.opened(pack(folder / "logs.tar.gz", {"logs/job.log": LOG}))
        self.assertEqual(packed["findings"][0]["id"], self.opened(folder / "job.log")["findings"][0]["id"])
        self.assertIn("logs.tar.gz/logs/job.log:6", json.dumps(packed["findings"]))

    def test_a_report_brings_in_no_file_from_outside_its_folder(self):
        folder = self.new_folder()
        (folder / "private").write_text("mine")
        (folder / "in/evidence/a").mkdir(parents=True)
        (folder / "in/evidence/a/link.log").symlink_to(folder / "private")
        report = sample() | {"files": ["evidence/a/link.log", "evidence/../../private"]}
        (folder / "in/report.json").write_text(json.dumps(report, sort_keys=True))
        files = unpacked(self.written(folder / "in").folder / "out")
        self.assertEqual([name for name, text in files.items() if text.startswith(b"mine")], [])


class Redaction(ReportTest):
    def assert_absent(self, out, words):
        everything = gzip.decompress((out / BUNDLE).read_bytes()).decode()
        everything += (out / "report.html").read_text() + (out / "ISSUE.md").read_text()
        self.assertEqual([word for word in words if word in everything], [])

    def test_a_run(self):
        setting = {"NCCL_TOPO_FILE": "/home/alice/topo.xml", "NCCL_COMM_HINT": "10.20.30.40"}
        run = self.simulate("hosts=2;hang,transport=ib", "--redact", "--no-bisect", environment=setting)
        uuids = [rank["gpu_uuid"] for rank in run.report["ranks"]]
        self.assert_absent(run.folder / "out", ["simhost", "alice", "10.20.30", *uuids])
        shared = self.opened(run.folder / "out" / BUNDLE)
        self.assertEqual([rank["host"] for rank in shared["ranks"]], ["host-1", "host-1", "host-2", "host-2"])
        self.assertEqual([finding["id"] for finding in shared["findings"]], run.ids)
        self.assertIn(b"host-2:", unpacked(run.folder / "out")["evidence/trial-1/rank-2.log"])

    def test_the_key_stays_with_the_sender(self):
        log = self.new_folder() / "job.log"
        log.write_bytes(LOG)
        folder = self.written(log, "--redact").folder
        key = folder / "out" / "redaction-key.txt"
        for _ in range(2):
            names = dict(line.split() for line in key.read_text().splitlines()[1:])
            line = unpacked(key.parent)["evidence/inputs/1.log"].decode().splitlines()[0]
            self.assertEqual(
                re.sub(r"host-\d|ipv4-\d-\d", lambda alias, real=names: real[alias[0]], line),
                LOG.decode().splitlines()[0],
            )
            self.assertEqual(key.stat().st_mode & 0o777, 0o600)
            self.assertNotIn(key.name, unpacked(key.parent))
            self.ncclprobe("analyze", log, "--out", "out", "--overwrite", "--redact", folder=folder)
        again = self.written(key.parent, "--include-logs").folder / "out"
        self.assertNotIn(b"Keep this file", b"".join(unpacked(again).values()))
        self.ncclprobe("analyze", log, "--out", "out", "--overwrite", folder=folder)
        self.assertFalse(key.exists())

    def test_the_inputs_of_analyze(self):
        log = self.new_folder() / "alice-oak7.log"
        private = ["oak7", "elm9", "secretlab", "alice", "10.20.30", "fe80", "0c:42", "12345678-", "1320221098765"]
        for content in (LOG, LOG.decode().encode("utf-16")):
            log.write_bytes(content)
            out = self.written(log, "--redact").folder / "out"
            self.assert_absent(out, [*private, "hunter2"])
            self.assertIn(b"No route to host", unpacked(out)["evidence/inputs/1.log"])
        self.assert_absent(self.written(log).folder / "out", ["hunter2"])
        self.assertIn("needs --out", self.ncclprobe("analyze", log, "--redact").stderr)

    def test_a_host_named_like_a_word_damages_nothing(self):
        original = self.opened(SAMPLE / "report.json")
        for host in ("n1", "vm", "gpu", "link", "hang", "status"):
            report = json.loads(json.dumps(original).replace(original["ranks"][0]["host"], host))
            shared = self.opened(self.written(report, "--redact").folder / "out" / BUNDLE)
            self.assert_same_verdict(shared, original)
            self.assertEqual((shared["stages"], shared["ranks"][0]["host"]), (original["stages"], "host-1"))


class Secrets(ReportTest):
    def everything(self, out):
        files = [path.read_bytes() for path in out.rglob("*") if path.is_file()]
        return b"".join([*files, *unpacked(out).values()])

    def test_only_recognised_lines_are_kept_unless_all_are_asked_for(self):
        log = self.new_folder() / "job.log"
        log.write_bytes(b"open sesame\nDB_PASS=hunter2\n" + LOG)
        whole = self.written(log, "--include-logs")
        self.assertIn("before you share", whole.stderr)
        self.assertIn(b"open sesame", unpacked(whole.folder / "out")["evidence/inputs/1.log"])
        self.assertNotIn(b"hunter2", self.everything(whole.folder / "out"))
        for source in (log, whole.folder / "out" / BUNDLE):
            out = self.written(source).folder / "out"
            self.assertNotRegex(self.everything(out), b"sesame|hunter2")
            self.assertIn(b"No route to host", unpacked(out)["evidence/inputs/1.log"])
            self.assert_same_verdict(self.opened(out / BUNDLE), self.opened(log))
        self.assertIn("needs --out", self.ncclprobe("analyze", log, "--include-logs").stderr)

    def test_watch_keeps_nothing_that_the_job_was_given_or_printed(self):
        job = ["sh", "-c", 'echo sesame; echo sesame >&2; exec "$@"', "sesame", *ranks_of(ABSENT)]
        run = self.ncclprobe("watch", "--out", "out", *KILL, "--", *job, environment={"OPEN": "sesame"})
        self.assertEqual(run.code, 124, run.output)
        self.assertNotIn(b"sesame", self.everything(run.folder / "out"))


class Diff(ReportTest):
    def test_what_changed(self):
        good = self.simulate("healthy", ranks=2).folder / "out"
        bad = self.simulate("hang,transport=p2p", "--no-bisect", ranks=2, environment={"NCCL_PROTO": "Simple"})
        run = self.ncclprobe("diff", "--json", good, bad.folder / "out" / BUNDLE)
        found = {one["what"]: (one["good"], one["bad"]) for one in json.loads(run.stdout)["differences"]}
        self.assertEqual(run.code, 1)
        self.assertEqual(found["verdict"], ("healthy", "failed"))
        self.assertEqual(found["collective"], ("pass", "hang"))
        self.assertEqual(found["NCCL_PROTO"], ("unset", "Simple"))
        self.assertEqual((found["p2p-broken"][0], found["2 links"][1]), ("absent", "corrupt"))
        self.assertEqual(self.ncclprobe("diff", good, good / "report.json").code, 0)
        self.assertIn("holds no report", self.ncclprobe("diff", good, good / "evidence").stderr)
