"""What release 0.1.0 wrote still opens, and what it offered is still there. Additions are allowed."""

import gzip
import json
import re

from .harness import DATA, EXIT_CODES
from .pinned import REPIN, PinnedTest, cells, read_table, verdict_row, without_own_name, write_table
from .released import LARGE_MESSAGES_HANG, fresh_runs, replay
from .reports import BUNDLE, unpacked

SAMPLES = DATA / "released" / "0.1.0"
REPORTS = {path.name.split(".")[0]: path for path in sorted((SAMPLES / "reports").iterdir())}
COMMANDS = ("", "analyze", "diff", "explain", "replay", "summary", "watch")

# A valid value for each placeholder in --help. Any other placeholder takes a name.
FLAG_VALUES = {
    "SPEC": "healthy",
    "SIZE": "1M",
    "N": "2",
    "S": "5",
    "GB/S": "1",
    "TYPE": "all",
    "OP": "all",
    "LIST": "all",
}

# The keys of these objects are data, such as host names and variables.
MAPS = re.compile(
    r"\.(settings|file_settings|env|per_host|signs|traits|unset|interfaces|working)$"
    r"|\.(logs\.settings|logs\.traits|per_host)\.\*$"
)


def saved(name):
    return json.loads(gzip.decompress(REPORTS[name].read_bytes()))


def key_paths(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from key_paths(item, path + "[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            inner = f"{path}.{'*' if MAPS.search(path) else key}"
            yield inner
            yield from key_paths(item, inner)


def key_table(reports_by_command):
    """One row for each object's path in each command's reports, with that object's keys."""
    table = {}
    for command, reports in reports_by_command.items():
        for path in {path for report in reports for path in key_paths(report)}:
            parent, key = path.rsplit(".", 1)
            table.setdefault(f"{command} {parent or '.'}", set()).add(key)
    return table


class Samples(PinnedTest):
    def opened(self, path):
        run = self.ncclprobe("analyze", "--json", path)
        report = json.loads(run.stdout)
        self.assertEqual(run.code, EXIT_CODES[report["status"]], run.stderr)
        return report

    def assert_holds(self, new, old, where="report"):
        if isinstance(old, dict):
            for key in old:
                self.assertIn(key, new, where)
                self.assert_holds(new[key], old[key], f"{where}.{key}")
        elif isinstance(old, list):
            self.assertEqual(len(new), len(old), where)
            for index, item in enumerate(old):
                self.assert_holds(new[index], item, f"{where}[{index}]")
        else:
            self.assertEqual(new, old, where)

    def test_a_report_keeps_every_key_and_value(self):
        for name, path in REPORTS.items():
            with self.subTest(name):
                self.assert_holds(self.opened(path), saved(name))
                written = self.ncclprobe("analyze", path, "--out", "out").report
                self.assert_holds(written, {key: value for key, value in saved(name).items() if key != "files"})

    def test_the_bundle_keeps_its_report_and_its_evidence(self):
        files = unpacked(SAMPLES)
        self.assert_holds(self.opened(SAMPLES / BUNDLE), json.loads(files["report.json"]))
        again = unpacked(self.ncclprobe("analyze", SAMPLES / BUNDLE, "--out", "out").folder / "out")
        self.assertLessEqual(set(files), set(again))
        evidence = {name: content for name, content in files.items() if name.startswith("evidence/")}
        self.assertIn("evidence/trial-1/rank-0.log", evidence)
        # This table is written anew from the report, and small sizes are now spelled out.
        evidence["evidence/steps.txt"] = evidence["evidence/steps.txt"].replace(b" 8 B", b" 8 bytes")
        self.assertEqual({name: again[name] for name in evidence}, evidence)

    def test_recordings_keep_their_verdicts(self):
        for name in ("watch-hang", "watch-absent"):
            run = self.ncclprobe("analyze", "--json", SAMPLES / name)
            self.assert_pinned("samples", f"analyze {name}", verdict_row(run.code, json.loads(run.stdout)), run.stderr)

    def test_recordings_and_scripts_replay_the_same_calls(self):
        script = json.loads((SAMPLES / "script.json").read_text())
        for name in ("watch-hang", "script.json"):
            run = replay(self, SAMPLES / name, "healthy", "--stall-timeout", "30")
            self.assert_pinned("samples", f"replay {name}", verdict_row(run.code, run.report), run.output)
            self.assert_holds(json.loads((run.folder / "out" / "evidence" / "script.json").read_text()), script, name)

    def test_the_reproducer_still_fails(self):
        fault = LARGE_MESSAGES_HANG.replace("hang", "corrupt")
        run = self.ncclprobe("replay", SAMPLES / "reproducer.json", "--simulate", fault, "--no-bisect", "--out", "out")
        self.assertEqual((run.code, run.report["stages"]["collective"]), (2, "corrupt"), run.output)

    def test_diff_finds_the_same_changes(self):
        sides = REPORTS | {"bundle": SAMPLES / BUNDLE}
        rows = {}
        for good, bad in (("p2p-hang", "bundle"), ("healthy", "p2p-hang"), ("degraded", "bad-host")):
            run = self.ncclprobe("diff", "--json", sides[good], sides[bad])
            result = json.loads(run.stdout)
            self.assertLessEqual({"good", "bad", "differences"}, set(result))
            rows[f"{good} {bad}"] = cells(exit=run.code, good="", bad="", where="")
            for one in result["differences"]:
                values = {key: json.dumps(one[key]) for key in ("good", "bad", "where")}
                name = f"{good} {bad}: {one['topic']}, {one['what']}"
                while name in rows:
                    name += "+"
                rows[name] = cells(exit=run.code, **values)
        self.assert_all_pinned("diff", rows)

    def test_summary_views_print_the_same(self):
        rows = {}
        for name, path in REPORTS.items():
            hosts = sorted({rank["host"] for rank in saved(name)["ranks"]})
            views = ["status", "simulated", "exclude", "workaround", "nagios", "drain-reason"]
            for view in views + [f"drain-reason --host {host}" for host in hosts if len(hosts) > 1]:
                run = self.ncclprobe("summary", *view.split(), path)
                rows[f"{name} {view}"] = cells(exit=run.code, output=json.dumps(run.stdout))
        self.assert_all_pinned("summary", rows)

    def test_metrics_keep_their_names_labels_and_values(self):
        # Nagios gets a bandwidth only from a run that was not simulated.
        real = self.new_folder() / "report.json"
        real.write_text(json.dumps(saved("degraded") | {"simulated": False}))
        figures = self.ncclprobe("summary", "nagios", real).stdout.split("|")[1].split()
        rows = {f"nagios {name}": cells(value=value) for name, value in (one.split("=") for one in figures)}
        for name, path in REPORTS.items():
            for line in self.ncclprobe("summary", "prometheus", path).stdout.splitlines():
                series, value = line.rsplit(" ", 1)
                if line.startswith("# TYPE"):
                    rows[f"type {series.split()[2]}"] = cells(value=value)
                elif not line.startswith("#"):
                    rows[f"{name} {series}"] = cells(value=value)
        self.assert_all_pinned("metrics", rows)


class Interface(PinnedTest):
    def test_flags_are_listed_and_accepted(self):
        rows = {}
        for command in COMMANDS:
            usage = self.ncclprobe(*command.split(), "--help").stdout
            for short, flag, placeholder in re.findall(r"^  (?:(-\w), )?(--[\w-]+)(?: ([A-Z/]+)\b)?", usage, re.M):
                value = ["0" if flag == "--ranks" else FLAG_VALUES.get(placeholder, "name")] if placeholder else []
                for spelling in filter(None, (short, flag)):
                    run = self.ncclprobe(*command.split(), spelling, *value, "--help")
                    rows[f"{command or 'probe'} {spelling}"] = cells(value=placeholder, exit=run.code)
        self.assert_all_pinned("flags", rows)

    def test_ids_keep_their_scope_and_their_effect_on_a_node(self):
        """The effect is that of a proven error with this id, within one of two hosts."""
        path = self.new_folder() / "report.json"
        ranks = [{"rank": rank, "host": f"n{rank // 2}"} for rank in range(4)]
        culprits = {"ranks": [2], "hosts": ["n1"], "links": [[2, 3]]}
        rows = {}
        for name, scope in re.findall(
            r"^\| `([\w-]+)` \| (\w+) \|", self.ncclprobe("explain", "--markdown").stdout, re.M
        ):
            finding = {"id": name, "scope": scope, "severity": "error", "confidence": "proven", "title": "x"} | culprits
            path.write_text(json.dumps({"schema": 1, "status": "failed", "findings": [finding], "ranks": ranks}))
            excluded = self.ncclprobe("summary", "exclude", path).stdout
            reason = self.ncclprobe("summary", "drain-reason", path, "--host", "n1").stdout
            rows[name] = cells(scope=scope, excludes="yes" if excluded else "", drains="yes" if reason else "")
        self.assert_all_pinned("ids", rows)

    def test_exit_codes_of_usage_and_of_a_watched_job(self):
        commands = ["--version", "--absent", "explain", "explain absent", "analyze absent", "diff absent absent"]
        commands += ["summary status absent", "replay absent", "watch", "watch -- true", "watch -- false"]
        commands += ["watch -- ./absent"]
        self.assert_all_pinned(
            "exit-codes", {line: cells(exit=self.ncclprobe(*line.split()).code) for line in commands}
        )

    def test_new_reports_have_the_released_keys_and_verdicts(self):
        runs = fresh_runs(self)
        new = key_table({command: [run.report for run in named.values()] for command, named in runs.items()})
        if REPIN:  # The keys come from the samples, so that pinning again cannot drop one.
            old = key_table({command: [saved(name) for name in named] for command, named in runs.items()})
            write_table("keys", {path: cells(keys=" ".join(sorted(keys))) for path, keys in old.items()})
        for path, row in read_table("keys").items():
            with self.subTest(path):
                self.assertLessEqual(set(row["keys"].split()), new.get(path, set()))
        for command, named in runs.items():
            for name, run in named.items():
                with self.subTest(name):
                    row = verdict_row(run.code, run.report, without_own_name if command != "analyze" else str)
                    self.assert_pinned("samples", f"new {name}", row, run.output)
