"""`ncclprobe fleet`: what it reads, the state that it gives each host, and what it prints."""

import csv
import gzip
import io
import json
import os
import shutil

from .fleets import FleetTest, of_host, save, stamp
from .harness import DATA, PROBE
from .reports import BUNDLE, pack

RELEASED = DATA / "released" / "0.1.0"
BAD_HOST = "hosts=4;corrupt,host=2,transport=ib"


class States(FleetTest):
    def test_the_latest_report_counts_and_the_worst_host_gives_the_exit_code(self):
        folder = self.folder_of(self.healthy("a"), self.failed("a", hours_ago=5), self.healthy("b"))
        fleet = self.fleet(folder)
        self.assertEqual((fleet["code"], fleet["exclude"], fleet["reports"]), (0, "", 3))
        row = fleet["rows"]["a"]
        self.assertEqual((row["status"], row["blamed"], row["runs"]), ("healthy", 1, 2))
        self.assertEqual([run["status"] for run in row["history"]], ["healthy", "failed"])
        self.assertIn("1 host blamed earlier, and cleared since: a", self.text(folder))
        save(folder, "c", self.untested("c"))
        self.assertEqual(self.fleet(folder)["code"], 3)
        save(folder, "d", self.failed("d"))
        fleet = self.fleet(folder)
        self.assertEqual((fleet["code"], fleet["exclude"], fleet["hosts"][0]["host"]), (2, "d", "d"))

    def test_an_untested_run_hides_neither_a_failure_nor_slowness_and_is_no_pass(self):
        earlier = [self.failed("bad", hours_ago=5), self.healthy("slow", hours_ago=5, copies=0.8)]
        earlier += [self.healthy("good", hours_ago=5)]
        folder = self.folder_of(*self.peers(), *earlier, *map(self.untested, ("bad", "slow", "good")))
        fleet = self.fleet(folder)
        for host, status in (("bad", "failed"), ("slow", "degraded")):
            self.assertEqual(fleet["rows"][host]["status"], status)
            self.assertIn("did not test it", fleet["rows"][host]["remarks"][0])
        self.assertEqual((fleet["rows"]["good"]["status"], fleet["exclude"]), ("untested", "bad"))

    def test_a_pass_of_fewer_gpus_clears_no_fault(self):
        bad = of_host(self.simulated("corrupt,rank=3", "--no-bisect", gpus=4), "a", hours_ago=5)
        folder = self.folder_of(bad, self.healthy("a", hours_ago=3))
        self.assertIn("passed, but on only 2 of 4 GPUs Rates", self.text(folder))
        self.assertEqual(self.fleet(folder)["exclude"], "a")
        save(folder, "whole", of_host(self.simulated("healthy", gpus=4), "a"))
        self.assertEqual(self.statuses(folder), {"a": "healthy"})

    def test_a_pass_of_one_host_clears_no_fault_between_hosts(self):
        bad = self.simulated(BAD_HOST, gpus=4) | {"created": stamp(5)}
        folder = self.folder_of(bad, self.healthy("simhost2", simulated=True))
        self.assertIn("only a run over several hosts can clear the fault", self.text(folder))
        self.assertEqual(self.fleet(folder)["exclude"], "simhost2")
        save(folder, "again", self.simulated("hosts=4", gpus=4))
        self.assertEqual(set(self.statuses(folder).values()), {"healthy"})

    def test_old_results_are_marked(self):
        folder = self.folder_of(self.healthy("old", hours_ago=240), self.healthy("new", hours_ago=3))
        self.assertEqual(
            {host: row["stale"] for host, row in self.fleet(folder)["rows"].items()}, {"old": True, "new": False}
        )
        self.assertIn("Stale 1 host with an old result: old", self.text(folder))
        self.assertIn("Stale 2 hosts", self.text(folder, "--stale-after", "2h"))


class SeveralHosts(FleetTest):
    def test_only_the_culprit_is_failed_and_the_run_has_the_same_table(self):
        report = self.simulated(BAD_HOST, gpus=4)
        wanted = {"simhost0": "healthy", "simhost1": "healthy", "simhost2": "failed", "simhost3": "healthy"}
        folder = self.folder_of(report)
        self.assertEqual(self.statuses(folder), wanted)
        self.assertIn("SIMULATED: --exclude=simhost2", self.text(folder))
        self.assertEqual({row["host"]: row["status"] for row in report["host_table"]["hosts"]}, wanted)

    def test_a_host_that_only_waited_is_untested(self):
        report = self.simulated(BAD_HOST, gpus=4)
        report["trials"] = report["trials"][:1]
        self.assertEqual(sorted(self.statuses(self.folder_of(report)).values()), ["failed"] + ["untested"] * 3)

    def test_hosts_that_also_fail_without_the_culprit_are_failed_but_not_blamed(self):
        report = self.simulated(BAD_HOST, gpus=4)
        report["search"]["remainders"] = [{"trial": report["trials"][0] | {"ranks": [0, 1, 3]}}]
        fleet = self.fleet(self.folder_of(report))
        self.assertEqual(({row["status"] for row in fleet["hosts"]}, fleet["exclude"]), ({"failed"}, "simhost2"))

    def test_without_a_culprit_all_hosts_are_failed_and_none_is_blamed(self):
        fleet = self.fleet(self.folder_of(self.simulated(BAD_HOST, "--no-bisect", gpus=4)))
        self.assertEqual({(row["status"], row["blamed"]) for row in fleet["hosts"]}, {("failed", 0)})
        self.assertEqual((fleet["code"], fleet["exclude"]), (2, ""))

    def test_a_host_that_is_proven_slow_is_excluded(self):
        folder = self.folder_of(self.simulated("hosts=6;slow,host=1,transport=ib", gpus=6))
        self.assertEqual(self.ncclprobe("summary", "exclude", folder / "run0").stdout, "simhost1\n")
        fleet = self.fleet(folder)
        self.assertEqual([row["status"] for row in fleet["hosts"]], ["degraded"] + ["healthy"] * 5)
        self.assertEqual([row["allreduce"]["outcome"] for row in fleet["hosts"]], ["slow"] + ["usual"] * 5)
        self.assertEqual((fleet["code"], fleet["exclude"]), (1, "simhost1"))

    def test_a_bad_card_names_its_host_and_the_others_are_compared(self):
        fleet = self.fleet(
            self.folder_of(self.simulated("hosts=5;cards=2;slow,host=3,nic=1", "--stages", "fabric", gpus=5))
        )
        self.assertEqual((fleet["exclude"], fleet["hosts"][0]["card"]["part"]), ("simhost3", "mlx5_1"))
        self.assertEqual([row["card"]["outcome"] for row in fleet["hosts"]], ["slow"] + ["usual"] * 4)

    def test_both_ends_of_a_stuck_link_are_avoided_by_the_next_job_but_neither_is_blamed(self):
        stuck = {"id": "link-stuck", "scope": "link", "confidence": "likely", "severity": "error", "title": "stuck"}
        report = {"schema": 1, "status": "failed", "created": stamp(1), "job": {}}
        report["findings"] = [stuck | {"hosts": ["n0", "n1"], "links": [[0, 1]]}]
        report["ranks"] = [{"rank": rank, "host": f"n{rank}"} for rank in range(3)]
        folder = self.folder_of(report)
        self.assertEqual(self.ncclprobe("summary", "exclude", folder / "run0").stdout, "n0,n1\n")
        self.assertEqual(self.statuses(folder), {"n0": "failed", "n1": "failed", "n2": "untested"})
        self.assertEqual(self.fleet(folder)["exclude"], "")


class Comparing(FleetTest):
    def test_a_host_at_80_percent_stands_out_and_is_excluded_after_three_runs(self):
        folder = self.folder_of(*self.peers(), self.healthy("slow7", allreduce=0.8), self.healthy("noisy", copies=0.94))
        fleet = self.fleet(folder)
        self.assertEqual([row["status"] for row in fleet["hosts"]], ["degraded"] + ["healthy"] * 7)
        rate = fleet["rows"]["slow7"]["allreduce"]
        self.assertEqual((rate["outcome"], rate["peers"], round(rate["share"], 2)), ("slow", 7, 0.8))
        self.assertEqual((fleet["code"], fleet["exclude"]), (1, ""))
        for hours in (2, 3):
            save(folder, f"earlier{hours}", self.healthy("slow7", hours_ago=hours, allreduce=0.8))
        self.assertEqual(self.ncclprobe("fleet", "--exclude-list", folder).stdout, "slow7\n")

    def test_unlike_hosts_and_workloads_are_not_compared(self):
        others = {name: self.healthy(name, copies=0.5, allreduce=0.5) for name in ("model", "size", "burnin", "busy")}
        for rank in others["model"]["ranks"]:
            rank["gpu_name"] = "Another GPU"
        others["size"]["plan"]["peer_bytes"] //= 2
        others["size"]["trials"][0]["workload"]["max_bytes"] *= 2
        others["burnin"]["plan"]["duration"] = 3600
        others["busy"]["plan"]["allow_busy"] = True
        others["simulated"] = self.healthy("simulated", copies=0.5, simulated=True)
        folder = self.folder_of(*self.peers(), *others.values())
        rows = self.fleet(folder)["rows"]
        for name in others:
            with self.subTest(name):
                self.assertEqual({rows[name][kind]["outcome"] for kind in ("peer_copy", "allreduce")}, {"not-compared"})
                self.assertIsNone(rows[name]["peer_copy"]["share"])
        self.assertEqual(rows["gpu01"]["peer_copy"]["peers"], 5)
        self.assertIn("5 hosts not compared in every rate", self.text(folder))

    def test_three_hosts_are_too_few(self):
        rows = self.fleet(self.folder_of(*self.peers(2), self.healthy("slow", copies=0.5)))["hosts"]
        self.assertEqual({row["peer_copy"]["outcome"] for row in rows}, {"not-compared"})

    def test_odd_versions_and_settings_and_what_changed(self):
        reports = [*self.peers(), self.healthy("gpu01", hours_ago=9, allreduce=1.5)]
        for report in reports:
            report["hosts"][0]["kernel_module"] = "550.90"
            report["hosts"][0]["platform"]["bios"] = "2.1"
        reports[0]["hosts"][0]["kernel_module"] = "535.10"
        reports[1]["hosts"][0]["platform"]["bios"] = "1.9"
        for rank in reports[2]["ranks"]:
            rank["settings"] |= {"NCCL_IB_TC": "7", "CUDA_VISIBLE_DEVICES": "0,1"}
        folder = self.folder_of(*reports)
        rows = self.fleet(folder)["rows"]
        odd = {
            host: [(one["what"], one["value"], one["usual"]) for one in row["odd"]]
            for host, row in rows.items()
            if row["odd"]
        }
        self.assertEqual(
            odd,
            {
                "gpu01": [("Driver", "535.10", "550.90")],
                "gpu02": [("BIOS", "1.9", "2.1")],
                "gpu03": [("NCCL_IB_TC", "7", "unset")],
            },
        )
        self.assertEqual([change["what"] for change in rows["gpu01"]["changes"]], ["Driver", "allreduce (2 GPUs)"])
        self.assertIn("gpu01: Driver changed from 550.90 to 535.10", self.text(folder))

    def test_a_simulated_failure_says_nothing_of_the_real_host(self):
        folder = self.folder_of(self.healthy("a", hours_ago=5), self.failed("a", simulated=True))
        fleet = self.fleet(folder)
        self.assertEqual(
            [(row["status"], row["simulated"]) for row in fleet["hosts"]], [("failed", True), ("healthy", False)]
        )
        self.assertEqual(fleet["exclude"], "")
        self.assertIn("a (simulated) FAILED", self.text(folder))


class Reading(FleetTest):
    def test_a_report_counts_once_and_an_alias_is_no_host(self):
        out = (
            self.ncclprobe("--simulate", "corrupt,rank=1", "-g2", "--no-bisect", "--redact", "--out", "out").folder
            / "out"
        )
        folder = self.new_folder()
        shutil.copytree(out, folder / "copy")
        shutil.copy(out / BUNDLE, folder / "sent.tar.gz")
        (folder / "link").symlink_to(out)
        pack(folder / "all.tgz", {"x/report.json": (out / "report.json").read_bytes()})
        fleet = self.fleet(folder, out, out / "report.json", out / BUNDLE)
        self.assertEqual([(row["runs"], row["blamed"], row["redacted"]) for row in fleet["hosts"]], [(1, 1, False)])
        self.assertEqual((fleet["reports"], fleet["unread"]), (1, []))
        other = self.folder_of(self.healthy("host-1", hours_ago=2) | {"redacted": True}, self.healthy("host-1"))
        fleet = self.fleet(out / BUNDLE, other)
        self.assertEqual([row["host"] for row in fleet["hosts"]], ["host-1"] * 3)
        self.assertEqual((fleet["code"], fleet["exclude"]), (2, ""))
        self.assertIn("host-1 (alias) FAILED", self.text(out / BUNDLE))

    def test_a_short_name_and_its_qualified_form_are_one_host(self):
        fleet = self.fleet(self.folder_of(self.healthy("a.example.com", hours_ago=5), self.failed("a")))
        self.assertEqual(([row["host"] for row in fleet["hosts"]], fleet["exclude"]), (["a.example.com"], "a"))

    def test_pods_count_as_their_node_and_the_worse_of_two_stands(self):
        report = self.simulated(BAD_HOST, gpus=4)
        for rank in report["ranks"]:
            rank["settings"]["NCCLPROBE_NODE_NAME"] = f"node{rank['rank'] % 2}"
        self.assertEqual(self.statuses(self.folder_of(report)), {"node0": "failed", "node1": "healthy"})

    def test_damaged_reports_are_named_and_nothing_blocks(self):
        good = self.healthy("good")
        folder, text = self.folder_of(good), json.dumps(good, sort_keys=True)
        damaged = {"cut": text[:3000], "short": text[:9], "empty": "", "newer": json.dumps(good | {"schema": 99})}
        for name in (*damaged, "fifo", "huge", "bundle", "dangling"):
            (folder / name).mkdir()
        for name, content in damaged.items():
            (folder / name / "report.json").write_text(content)
        os.mkfifo(folder / "fifo" / "report.json")
        os.mkfifo(folder / "pipe.json")
        (folder / "loop").symlink_to(folder)
        (folder / "dangling" / "report.json").symlink_to("report.json")
        for name in ("huge/report.json", "data.tar"):
            with (folder / name).open("w") as file:
                file.truncate(1 << 40)
        (folder / "config.json").write_text("{}")
        whole = pack(folder / "bundle" / BUNDLE, {"x/report.json": json.dumps(self.failed("bad")).encode()})
        whole.write_bytes(whole.read_bytes()[:-6])
        fleet = self.fleet(folder, folder / "absent")
        self.assertEqual((fleet["code"], list(fleet["rows"])), (0, ["good"]))
        named = [one["path"].removeprefix(f"{folder}/").split("/")[0] for one in fleet["unread"]]
        self.assertCountEqual(named, [*damaged, "fifo", "huge", "bundle", "dangling", "absent"])
        self.assertIn("cut/report.json", fleet["stderr"])
        run = self.ncclprobe("fleet", folder)
        self.assertIn(f"{folder}/newer/report.json: it has schema 99", run.stderr)
        self.assertIn("8 files could not be used", run.stdout)

    def test_the_output_of_json_is_named_if_it_is_empty_or_mixed_with_other_text(self):
        folder, text = self.folder_of(self.healthy("good")), json.dumps(self.failed("bad"), indent=1, sort_keys=True)
        saved = {
            "empty.json": "",
            "merged.json": "preflight  ok\n" + text,
            "labelled.json": "".join(f"0: {line}\n" for line in text.splitlines()),
        }
        for name, content in saved.items():
            (folder / name).write_text(content)
        self.assertCountEqual(
            [one["path"] for one in self.fleet(folder)["unread"]], [f"{folder}/{name}" for name in saved]
        )

    def test_no_report_is_untested(self):
        run = self.ncclprobe("fleet", self.new_folder())
        self.assertEqual((run.code, run.stdout), (3, ""))
        self.assertIn("no report of a host was found", run.stderr)
        for arguments in ([], ["--json", "--csv", "."], ["--stale-after", "soon", "."]):
            self.assertEqual(self.ncclprobe("fleet", *arguments).code, 3)

    def test_reports_of_the_last_release(self):
        wanted = {
            "healthy": 0,
            "degraded": 1,
            "p2p-hang": 2,
            "bad-host": 2,
            "untested": 3,
            "torch-logs": 3,
            "replay": 2,
        }
        for name, code in wanted.items():
            with self.subTest(name):
                self.assertEqual(self.fleet(RELEASED / "reports" / f"{name}.json.gz")["code"], code)
        fleet = self.fleet(RELEASED)
        self.assertEqual(fleet["rows"]["simhost2"]["status"], "failed")
        self.assertEqual([one["why"] for one in fleet["unread"] if "names no host" not in one["why"]], [])

    def test_a_job_that_failed_by_its_own_fault_changes_no_state(self):
        job = json.loads(gzip.decompress((RELEASED / "reports" / "torch-logs.json.gz").read_bytes()))
        host = job["logs"]["hosts"][0]
        row = self.fleet(self.folder_of(self.healthy(host, hours_ago=5), job | {"created": stamp(1)}))["rows"][host]
        self.assertEqual((row["status"], row["blamed"]), ("healthy", 0))
        self.assertEqual([run["kind"] for run in row["history"]], ["logs", "probe"])

    def test_analyze_fails_a_folder_with_a_failed_report_and_points_to_fleet(self):
        folder = self.folder_of(self.healthy("a"), self.failed("b"), self.healthy("c"))
        run = self.ncclprobe("analyze", folder)
        self.assertEqual(run.code, 2)
        self.assertIn("ncclprobe fleet", run.stderr)
        self.assertIn(f"From      {folder}/run1/report.json", run.stdout)
        one = self.ncclprobe("analyze", folder / "run1")
        self.assertNotRegex(one.output, "ncclprobe fleet|  From ")
        named = self.ncclprobe("analyze", "--json", folder / "run0", folder / "run1")
        self.assertEqual(json.loads(named.stdout)["ranks"][0]["host"], "b")


class Output(FleetTest):
    def test_the_table_is_short_and_narrow_with_the_bad_hosts_first(self):
        reports = [self.healthy(f"gpu{index:03}") for index in range(100)]
        reports += [self.failed(f"gpu{index}") for index in (*range(100, 130), 135)]
        reports += [self.failed("a-very-long-name-" * 6 + ".example.com")]
        folder = self.folder_of(*reports)
        *lines, exclude = self.start([PROBE, "fleet", folder], {"COLUMNS": ""}).finish().stdout.splitlines()
        self.assertLess(len(lines), 60)
        self.assertEqual([line for line in lines if len(line) > 80], [])
        self.assertEqual(lines[0], "132 hosts in 132 reports: 32 failed, 100 healthy")
        self.assertEqual(exclude, f"Exclude  --exclude={'a-very-long-name-' * 6},gpu[100-129,135]")
        self.assertIn("gpu099 healthy", self.text(folder, "--all"))

    def test_the_table_fits_a_narrow_screen(self):
        folder = self.folder_of(self.healthy("gpu001"), self.failed("gpu002"))
        text = self.start([PROBE, "fleet", folder], {"COLUMNS": "60"}).finish().stdout
        self.assertRegex(text, r"gpu002 FAILED")
        self.assertEqual([line for line in text.splitlines() if len(line) > 60], [])

    def test_host_names_stay_text(self):
        names = ["=1+1", "@SUM(A1)", "-2", "+3", 'a,"b"', "x;=1", "esc\x1b[2J\nnext", "n[1-9]"]
        folder = self.folder_of(*map(self.failed, names))
        rows = list(csv.DictReader(io.StringIO(self.ncclprobe("fleet", "--csv", folder).stdout)))
        self.assertEqual(len(rows), len(names))
        self.assertLessEqual({"'=1+1", "'@SUM(A1)", "'-2", "'+3", 'a,"b"', "x;=1"}, {row["host"] for row in rows})
        self.assertEqual([cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@"))], [])
        self.assertNotIn("\x1b", self.ncclprobe("fleet", "--all", folder).stdout)
        fleet = self.fleet(folder)
        self.assertEqual((set(fleet["rows"]), fleet["exclude"]), (set(names), ""))

    def test_only_its_own_page_is_replaced(self):
        folder = self.folder_of(self.healthy("a"))
        for _ in range(2):
            self.assertEqual(self.ncclprobe("fleet", folder, "--out", folder / "www").code, 0)
        self.assertIn("1 healthy", (folder / "www" / "fleet.html").read_text())
        (folder / "mine.html").write_text("mine")
        run = self.ncclprobe("fleet", folder, "--out", folder / "mine.html")
        self.assertEqual((run.code, (folder / "mine.html").read_text()), (3, "mine"))
        run = self.ncclprobe("fleet", folder, "--out", folder / "mine.html" / "below")
        self.assertEqual(run.code, 0)
        self.assertIn("--out: ", run.stderr)
