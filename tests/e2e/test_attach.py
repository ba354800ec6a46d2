"""`attach` on stand-ins for a job, and `analyze` on samples that it took of real PyTorch jobs."""

import itertools
import json
import os
import random
import socket
import sys
import tarfile
import threading
import time
from pathlib import Path

from e2e.harness import BUILD, DATA, PROBE, ProbeTest, wait_for
from e2e.test_watch import ranks_of

STANDIN = [sys.executable, Path(__file__).with_name("standin_rank.py"), BUILD / "tests/programs/standin/libnccl.so.2"]
QUICK = ("--stall-timeout", "1", "--out", "out")
NO_RAS = {"NCCL_RAS_ADDR": "localhost:1"}


class AttachTest(ProbeTest):
    def start_job(self, case, environment=NO_RAS):
        launcher = ["sh", "-c", 'for rank in 0 1 2 3; do RANK=$rank WORLD_SIZE=4 "$@" & done; wait', "sh"]
        job = self.start([*launcher, *STANDIN, case], environment)
        ready = [job.folder / f"ready-{rank}" for rank in range(4)]
        wait_for(lambda: all(file.exists() and file.read_text() for file in ready), "the start of the ranks")
        job.pids = [int(file.read_text()) for file in ready]
        return job

    def attach(self, job, *flags):
        return self.ncclprobe("attach", *(flags or QUICK), job.process.pid)

    def assert_blames(self, run, finding, ranks, *texts):
        self.assert_verdict(run, "failed", finding)
        self.assertEqual(run.finding["ranks"], ranks, run.output)
        for text in texts:
            self.assertIn(text, json.dumps(run.finding))


class Verdicts(AttachTest):
    def test_a_moving_job_is_healthy_and_leaves_no_files(self):
        run = self.attach(self.start_job("moving"), "--json")
        report = json.loads(run.stdout)
        self.assertEqual((run.code, report["findings"], len(report["ranks"])), (0, [], 4), run.output)
        self.assertIn("the job is moving: all 4 ranks", run.stderr)
        self.assertEqual(list(run.folder.glob("ncclprobe-*")), [])

    def test_an_absent_rank_and_the_report(self):
        job = self.start_job("absent", NO_RAS | {"HF_TOKEN": "hunter2", "NCCL_ALGO": "Ring"})
        run = self.attach(job)
        self.assert_blames(run, "rank-absent", [2], "ranks 0-1,3 wait in collective 2 for rank 2", "epoll_wait")
        self.assertEqual([wait["awaited"] for wait in run.report["job"]["waits"]], [[2]])
        self.assertEqual([group["ranks"] for group in run.report["stacks"]], [[0, 1, 2, 3]])
        page = (run.folder / "out/report.html").read_text()
        for text in "Who waits for whom", "2.29.7", "4 ranks on 1 host", "NCCL_ALGO":
            self.assertIn(text, page)
        with tarfile.open(run.folder / "out/ncclprobe-report.tar.gz") as bundle:
            self.assertTrue(any(name.endswith("stacks.txt") for name in bundle.getnames()))
        self.assertFalse([file for file in run.folder.rglob("*.*") if b"hunter2" in file.read_bytes()])
        again = json.loads(self.ncclprobe("analyze", "--json", run.folder / "out").stdout)
        # The saved samples do not hold the process ids that attach was given.
        self.assertEqual(
            again["findings"][0], run.finding | {"settle": run.finding["settle"].replace(f" {job.process.pid}", "")}
        )

    def test_redaction_hides_the_host(self):
        run = self.ncclprobe("analyze", "--redact", "--out", "out", DATA / "attach/card-large")
        self.assertIn("node2", run.stdout)
        with tarfile.open(run.folder / "out/ncclprobe-report.tar.gz") as bundle:
            self.assertFalse(
                [one.name for one in bundle if one.isfile() and b"node2" in bundle.extractfile(one).read()]
            )

    def test_a_frozen_rank(self):
        self.assert_blames(self.attach(self.start_job("frozen")), "rank-frozen", [2])

    def test_different_calls(self):
        self.assert_blames(self.attach(self.start_job("mismatch")), "collective-mismatch", [2], "1 broadcast")

    def test_the_card_on_both_stuck_links(self):
        run = self.attach(self.start_job("card"))
        self.assert_blames(run, "link-stuck", [2])
        self.assertEqual((run.finding["nics"][0]["device"], run.finding["links"]), ("mlx5_1", [[1, 2], [2, 3]]))

    def test_a_checkpoint_is_no_hang(self):
        run = self.attach(self.start_job("checkpoint"))
        self.assert_verdict(run, "healthy", "job-paused")
        self.assertEqual(self.ncclprobe("analyze", run.folder / "out").code, 0)

    def test_a_job_in_which_nobody_waits_is_neither_healthy_nor_hung(self):
        job = self.start_job("idle")
        run = self.attach(job)
        self.assert_verdict(run, "untested", "job-paused")
        self.assertRegex(run.finding["settle"], r"^ncclprobe attach --stall-timeout 60( \d+)+ ")

    def test_damaged_tables_are_not_believed(self):
        run = self.attach(self.start_job("damaged"))
        self.assert_verdict(run, "untested")
        self.assertIn("one of its lists has no end", json.dumps(run.report["findings"]))

    def test_stacks_alone_name_an_absent_rank(self):
        job = self.start(ranks_of("init many=5 say=1 2:await allreduce"), NO_RAS)
        wait_for(lambda: job.stdout.count("is at 1") == 4, "the fifth call")
        run = self.attach(job)
        self.assert_blames(run, "rank-absent", [2], "loadNextBatch", "wait in allreduce")
        self.assertIn("it has no debug information", json.dumps(run.report["findings"]))

    def test_stacks_alone_show_that_a_job_moves(self):
        job = self.start(ranks_of("init say=1 many=100000000"), NO_RAS)
        wait_for(lambda: job.stdout.count("is at 1") == 4, "the first call")
        self.assertNotEqual(self.attach(job, "--stall-timeout", "5", "--out", "out").report["status"], "failed")


class Harmlessness(AttachTest):
    def test_no_call_fails_and_nothing_stays_stopped_even_if_attach_is_killed(self):
        job = self.start_job("computing")
        chance = random.Random(1)
        for _ in range(8):
            run = self.start([PROBE, "attach", *QUICK, job.process.pid])
            time.sleep(chance.uniform(0.2, 0.6))
            run.kill()
        self.assertEqual(self.attach(job).finding["ranks"], [2])
        for pid in job.pids:
            status = Path(f"/proc/{pid}/status").read_text()
            self.assertRegex(status, r"State:\s[RS]")
            self.assertIn("TracerPid:\t0", status)
        self.assertFalse((job.folder / "interrupted").exists())

    def test_a_long_system_call_is_not_cut_short(self):
        job = self.start_job("reading")
        self.assertEqual(self.attach(job, "--stall-timeout", "2", "--out", "out").finding["id"], "job-paused")
        self.assertFalse((job.folder / "interrupted").exists())


class Hosts(AttachTest):
    def test_tasks_of_a_launcher_give_one_verdict(self):
        job = self.start_job("absent")
        command = ["mpirun", "-np", "1", "sh", "-c", '"$@"; exit', "sh", PROBE, "attach", *QUICK, *job.pids[:2], ":"]
        run = self.start([*command, "-np", "1", PROBE, "attach", *QUICK, *job.pids[2:]]).finish()
        self.assert_blames(run, "rank-absent", [2], "ranks 0-1,3")
        self.assertEqual(run.stdout.count("FAILED"), 1)

    def test_analyze_joins_the_folders_of_hosts(self):
        job = self.start_job("card")
        parts = [self.ncclprobe("attach", *QUICK, *pids) for pids in (job.pids[:2], job.pids[2:3], job.pids[3:])]
        self.assert_verdict(parts[2], "untested")
        self.assertIn("only 1 of the job's 4 ranks", json.dumps(parts[2].report["findings"]))
        run = self.ncclprobe("analyze", "--out", "out", *(part.folder / "out" for part in parts))
        self.assert_blames(run, "link-stuck", [2])

    def serve_ras(self, answer):
        server = socket.create_server(("127.0.0.1", 0))
        self.addCleanup(server.close)

        def serve():
            while True:
                with server.accept()[0] as link, link.makefile() as requests:
                    while requests.readline().startswith(("SET", "TIMEOUT")):
                        link.sendall(b"OK\n")
                    link.sendall(answer().encode())

        threading.Thread(target=serve, daemon=True).start()
        return {"NCCL_RAS_ADDR": f"localhost:{server.getsockname()[1]}"}

    def test_ras_names_a_silent_rank_on_another_host(self):
        def answer():
            ranks = [
                {"rank": rank, "host": "10.0.0.1", "pid": job.pids[rank], "collective_counts": {"AllReduce": 2}}
                for rank in (0, 1, 3)
            ]
            silent = {"rank": 2, "host": "10.0.0.2", "pid": 7, "nvml_dev": 0, "status": {"unresponsive": True}}
            whole = {
                "communicators": [
                    {"hash": "0x1f", "secondary_hash": "0x0:0x0", "size": 4, "ranks": ranks, "missing_ranks": [silent]}
                ]
            }
            return json.dumps(whole, indent=1).replace('"nvml_dev": 0,', '"nvml_dev": 0')  # As NCCL 2.28.9 writes it.

        job = self.start_job("card", self.serve_ras(answer))
        run = self.ncclprobe("attach", *QUICK, *job.pids[:2], job.pids[3])
        self.assert_blames(run, "rank-frozen", [2], "does not answer", "10.0.0.2")

    def test_ras_in_text_names_a_rank_that_stays_behind(self):
        def answer():
            return (
                "#0-0 (1f) MISMATCH\n  Communicator ranks have different AllReduce operation counts\n"
                f"  3 ranks have launched up to operation {next(counts)}\n"
                f"  Rank 2 has launched up to operation 1 -- GPU 2 managed by process {job.pids[2]} on node 192.0.2.1\n"
            )

        job = self.start_job("damaged", self.serve_ras(answer))
        counts = itertools.repeat(2)
        self.assert_blames(self.attach(job), "rank-absent", [2])
        counts = itertools.count(2)
        self.assert_verdict(self.attach(job), "untested")


class Usage(AttachTest):
    def test_mistakes_are_named(self):
        for arguments, text in (
            (["train.py"], "'train.py' is no process id"),
            (["4194305"], "there is no process 4194305"),
            (["--job", "7", "1"], "either --job or process ids"),
            (["--stall-timeout", "0.1"], "at least 1"),
        ):
            run = self.ncclprobe("attach", *arguments)
            self.assertEqual(run.code, 3)
            self.assertIn(text, run.stderr)

    def test_a_process_without_nccl_is_untested(self):
        run = self.ncclprobe("attach", self.start(["sleep", "60"]).process.pid)
        self.assertEqual(run.code, 3)
        self.assertIn("no running process that uses NCCL", run.stdout)

    def test_an_older_report_is_kept(self):
        job = self.start_job("moving")
        first = self.attach(job)
        run = self.ncclprobe("attach", *QUICK, os.getpid(), folder=first.folder)
        self.assertEqual((run.code, run.report["status"]), (3, "healthy"))
        self.assertIn("--overwrite", run.stderr)


class RealSamples(AttachTest):
    def test_each_gives_its_known_cause(self):
        cases = json.loads((DATA / "attach/expected.json").read_text())
        self.assertEqual(set(cases), {folder.name for folder in (DATA / "attach").iterdir() if folder.is_dir()})
        for name, expected in cases.items():
            with self.subTest(name):
                first = json.loads(self.ncclprobe("analyze", "--json", DATA / "attach" / name).stdout)["findings"][0]
                cards = [f"{nic['host']}:{nic['device']}" for nic in first.get("nics", [])]
                self.assertEqual(" ".join([first["id"], *map(str, cards or first["ranks"])]), expected)

    def test_the_last_calls_can_be_replayed(self):
        run = self.ncclprobe("replay", DATA / "attach/card-small", "--simulate", "healthy", "--out", "out")
        self.assert_verdict(run, "healthy")
        self.assertGreater(run.report["replay"]["calls"], 0)
