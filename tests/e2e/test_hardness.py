"""Whatever happens to the probe itself, it ends, tells the truth and leaves nothing running."""

import contextlib
import fcntl
import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile

from .harness import BUILD, PROBE, ProbeTest, mpi_kind, wait_for
from .machines import lay_out
from .namespaces import Cluster, require_namespaces

STAGES = ["preflight", "p2p", "init", "collective"]
SABOTAGE = BUILD / "tests" / "programs" / "libsabotage.so"


@contextlib.contextmanager
def suspended(run):
    processes = run.processes()
    for process in processes:
        os.kill(process.pid, signal.SIGSTOP)
    yield
    for process in processes:
        os.kill(process.pid, signal.SIGCONT)


class HardnessTest(ProbeTest):
    def stuck_nvml(self, cuda_too=False):
        root = lay_out(self.new_folder(), "rtx-a5000-iommu")
        if not cuda_too:
            shutil.copytree(root / "usr/lib", root / "usr/lib/cuda", ignore=shutil.ignore_patterns("cuda"))
        (root / "usr/lib/nvml").write_text("hang\n")
        return f"machine={root}"

    def sabotaged(self, what, spec, *arguments, rank=1):
        return self.simulate(spec, *arguments, per_rank={rank: {"LD_PRELOAD": SABOTAGE, "SABOTAGE": what}})


class Supervisors(HardnessTest):
    def struck_in(self, stage, rank, number, stall):
        """A run that hangs in that stage, and whose supervisor then gets the signal."""
        # Only this rank's own copy hangs, so that no other rank has a fault to report.
        faults = {"preflight": self.stuck_nvml(), "p2p": f"hang,stage=p2p,link={rank}-{3 - rank}"}
        spec = faults.get(stage, f"hang,stage={stage}")
        run = self.start_simulation(spec, "--stall-timeout", stall)
        wait_for(lambda: run.workers(rank), "a worker")
        if stage != "preflight":
            run.await_output(f"\n{STAGES[STAGES.index(stage) - 1]} ")
        os.kill(run.supervisor(rank).pid, number)
        return run

    def strike_in_each_stage(self, number, stall):
        runs = {(stage, rank): self.struck_in(stage, rank, number, stall) for stage in STAGES for rank in (0, 2)}
        for (stage, rank), run in runs.items():
            with self.subTest(stage=stage, rank=rank):
                report = run.finish(60).report
                self.assertNotEqual(run.code, 0)
                self.assertEqual((report["status"], report["complete"]), ("untested", False), run.output)
                self.assertEqual(report["stages"], dict.fromkeys(STAGES[: STAGES.index(stage)], "pass"))
                self.assertEqual([one for one in report["findings"] if one["ranks"] or one["hosts"]], [])
        return runs

    def test_a_supervisor_is_killed_in_each_stage(self):
        self.strike_in_each_stage(signal.SIGKILL, 100)

    def test_errors_that_follow_a_supervisors_death_are_no_fault(self):
        # Without mpirun nobody ends the others, so they have time to find their peer gone.
        for spec, before in (("slow,stage=p2p", "preflight"), ("hosts=4;hang,stage=collective", "init")):
            with self.subTest(spec):
                run = self.start([PROBE, "--simulate", spec, "--stall-timeout", "3", "-e", "32M", "--out", "out"])
                run.await_output(f"\n{before} ")
                others = [one.pid for one in run.processes() if one.arguments[1] == "--simulate"]
                os.kill(max(set(others) - {run.process.pid}), signal.SIGKILL)
                self.assert_verdict(run.finish(60), "untested", "contact-lost")

    def test_a_supervisor_freezes_in_each_stage(self):
        for (stage, rank), run in self.strike_in_each_stage(signal.SIGSTOP, 4).items():
            with self.subTest(stage=stage, rank=rank):
                # Without rank 0, another rank writes its host's file.
                (saved,) = (run.folder / "out").glob("host-*.json" if rank == 0 else "report.json")
                self.assertEqual(json.loads(saved.read_text())["findings"][0]["id"], "contact-lost", run.output)
                # The launcher wakes rank 0 to end it, and the others' last message may not reach it.
                if "got a signal" in run.stdout:
                    self.assertEqual(rank, 0, run.stdout)
                    self.assertIn("rank 0 did not run for", run.stdout)

    def test_a_probe_that_is_ended_while_stopped_says_that_it_was_stopped(self):
        run = self.start([PROBE, "--simulate", "hang,stage=init", "--stall-timeout", "1", "--out", "out"])
        run.await_output("\np2p ")
        with suspended(run):
            subprocess.run(["sleep", "5"], check=True)
            run.process.terminate()
        self.assert_verdict(run.finish(), "untested", "ended-early")
        self.assertRegex(run.finding["title"], r"rank 0 did not run for \d+ s, and then rank 0 got a signal")

    def test_a_suspended_probe_sees_no_hang_when_it_resumes(self):
        run = self.start_simulation("slow,stage=init", "--init-timeout", "3", "--no-bisect")
        run.await_output("\np2p ")
        with suspended(run):
            subprocess.run(["sleep", "4"], check=True)
        self.assert_verdict(run.finish(), "healthy")


class SickHosts(HardnessTest):
    def test_blocked_nvml_is_reported_and_the_tests_still_run(self):
        run = self.simulate(self.stuck_nvml())
        self.assert_verdict(run, "degraded", "inspection-failed")
        self.assertEqual(run.report["stages"], dict.fromkeys(STAGES, "pass"))

    def test_gpus_that_could_not_be_counted_in_time_are_untested(self):
        root = lay_out(self.new_folder(), "rtx-a5000-iommu")
        driver = root / "usr/lib/nvml"
        sound = driver.read_text()
        driver.write_text("hang\n")
        flags = ["--budget", "18", "--stages", "preflight", "--out", "out"]
        run = self.start([PROBE, "--simulate", f"machine={root}", *flags])
        (counter,) = wait_for(lambda: run.workers(-1), "the worker that counts")
        os.kill(counter.pid, signal.SIGSTOP)
        driver.write_text(sound)
        self.assert_verdict(run.finish(), "untested", "gpus-uncounted")

    def test_a_driver_that_blocks_nvml_and_cuda(self):
        run = self.simulate(self.stuck_nvml(cuda_too=True), "--init-timeout", "3")
        self.assert_verdict(run, "failed")
        self.assertEqual(run.report["stages"], {"preflight": "hang"})
        self.assertIn("inspection-failed", run.ids)
        self.assertIn("identifyOn", (run.folder / "out/evidence/stacks.txt").read_text())

    def test_a_blocked_stack_dump_costs_only_that_ranks_stacks(self):
        run = self.sabotaged("stacks", "hang,stage=collective", "--no-bisect")
        self.assert_verdict(run, "failed", "nccl-hang")
        (blocked,) = [group for group in run.report["stacks"] if group["process"]["stack_error"]]
        self.assertEqual(blocked["ranks"], [1])
        self.assertIn("did not finish", blocked["process"]["stack_error"])
        self.assertIn("libnccl", (run.folder / "out/evidence/stacks.txt").read_text())

    def test_a_hang_stands_if_the_run_ends_while_it_is_dumped(self):
        for stage, name in (("p2p", "p2p-broken"), ("collective", "nccl-hang")):
            with self.subTest(stage):
                blocked = {"LD_PRELOAD": str(SABOTAGE), "SABOTAGE": "stacks"}
                run = self.start_simulation(f"hang,stage={stage}", per_rank=dict.fromkeys(range(4), blocked))
                wait_for(lambda run=run: any("internal-unwinder" in one.arguments for one in run.processes()), "a dump")
                os.kill(run.supervisor(0).pid, signal.SIGTERM)
                self.assert_verdict(run.finish(), "failed", name)
                self.assertEqual((run.report["complete"], run.report["stages"][stage]), (False, "hang"))

    def test_a_worker_that_cannot_be_killed_is_a_finding_and_gets_no_further_trial(self):
        run = self.sabotaged("unkillable", "hang,stage=collective")
        self.assert_verdict(run, "failed")
        (unkillable,) = [one for one in run.report["findings"] if one["id"] == "worker-unkillable"]
        self.assertEqual((unkillable["ranks"], len(run.report["trials"])), ([1], 1))

    def test_a_flooded_log_is_cut_and_hides_neither_health_nor_a_hang(self):
        self.assert_verdict(self.sabotaged("flood", "healthy", "--stall-timeout", "5"), "healthy")
        run = self.sabotaged("flood", "hang,transport=p2p")
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})
        log = (run.folder / "out/evidence/trial-1/rank-1.log").read_text()
        self.assertIn("left out", log)
        self.assertLess(len(log), 1 << 20)


class Mpi(ProbeTest):
    def test_it_avoids_a_bridge_of_containers_unless_the_site_chose_its_interfaces(self):
        require_namespaces()
        if mpi_kind() != "openmpi4":
            self.skipTest("the hosts are started with Open MPI 4's flags")
        folder = self.enterContext(tempfile.TemporaryDirectory())
        bridge = ["link add docker0 type veth peer name guest", "addr add 172.17.0.1/16 dev docker0"]
        cluster = Cluster(self.addCleanup, folder, 2, [*bridge, "link set docker0 up", "link set guest up"])
        probe = ["OMPI_MCA_btl_base_verbose=100", PROBE, "--simulate", "healthy", "--out", "out"]
        site = self.new_folder() / "site.conf"
        for settings in ("", "btl_tcp_if_include = eth0"):
            site.write_text(settings + "\n")
            launch = cluster.mpirun(1, ["env", f"OMPI_MCA_mca_base_param_files={site}", *probe], choose_network=False)
            run = self.start(["env", "-u", "OMPI_MCA_btl_tcp_if_include", *launch]).finish()
            self.assert_verdict(run, "healthy")
            self.assertIn("path from 10.77.0.1", run.stderr)
            self.assertNotIn("path from 172.17.0.1", run.stderr)


class Disks(ProbeTest):
    def test_output_that_nobody_reads_does_not_change_the_exit_code(self):
        for flags, code in ((["--simulate", "no-gpu=1", "--budget", "10"], 2), (["--frobnicate"], 3)):
            reader, writer = os.pipe()
            if code == 2:
                os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
                self.addCleanup(os.close, reader)
            else:
                os.close(reader)
            self.addCleanup(os.close, writer)
            self.assertEqual(
                subprocess.call([PROBE, *flags], cwd=self.new_folder(), stdout=writer, stderr=writer, timeout=60), code
            )

    def on_own_disk(self, options, prepare, *arguments):
        """Runs in a tmpfs that is also the temporary folder, and prints what is left there."""
        require_namespaces()
        script = (
            f'mkdir disk; mount -t tmpfs -o {options} tmpfs disk; cd disk; {prepare}; "$@"; s=$?; ls -A out; exit $s'
        )
        probe = ["env", "TMPDIR=.", PROBE, "--simulate", "hang,transport=p2p", "--stall-timeout", "1", *arguments]
        return self.start(["unshare", "--mount", "sh", "-c", script, "sh", *probe]).finish()

    def test_a_read_only_disk_loses_the_files_and_not_the_verdict(self):
        run = self.on_own_disk("ro", ":")
        self.assertEqual(run.code, 2, run.output)
        self.assertIn("export NCCL_P2P_DISABLE=1", run.stdout)
        self.assertIn("Read-only file system", run.stderr)

    def test_a_read_only_out_is_refused_before_any_test(self):
        run = self.on_own_disk("ro", ":", "--out", "out")
        self.assertEqual(run.code, 3, run.output)
        self.assertRegex(run.stderr, "--out: out .*Read-only file system")

    def test_a_disk_that_fills_up_keeps_the_verdict_in_its_report(self):
        run = self.on_own_disk("size=120k", "trap 'cp out/report.json ..' EXIT", "--out", "out")
        self.assertEqual(run.code, 2, run.output)
        self.assertIn("No space left", run.stderr)
        report = json.loads((run.folder / "report.json").read_text())
        self.assertEqual((report["complete"], report["workaround"]["env"]), (True, {"NCCL_P2P_DISABLE": "1"}))

    def test_a_full_disk_loses_the_files_and_not_the_verdict(self):
        folder = self.new_folder()
        done = subprocess.run(
            [PROBE, "--simulate", "no-gpu=1", "--out", "out"],
            cwd=folder,
            capture_output=True,
            text=True,
            check=False,
            timeout=120,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        )
        self.assertEqual(done.returncode, 2, done.stderr)
        self.assertIn("FAILED", done.stdout)
        self.assertIn("not saved in full", done.stderr)
        self.assertEqual(list((folder / "out").glob(".*")), [])

    def test_two_probes_at_once(self):
        first = self.start([PROBE, "--simulate", "hang,stage=collective", "--stall-timeout", "100", "--out", "out"])
        wait_for((first.folder / "out" / "report.json").exists, "the first probe's report")
        second = self.ncclprobe("--simulate", "healthy", "--out", "out", "--overwrite", folder=first.folder)
        self.assertEqual(second.code, 3)
        self.assertIn("another ncclprobe", second.stderr)
        self.assertEqual(self.ncclprobe("--simulate", "healthy", folder=first.folder).code, 0)

    def test_without_root_in_a_folder_that_cannot_be_written(self):
        if os.geteuid() != 0 or not shutil.which("setpriv"):
            self.skipTest("changing the user needs root and setpriv")
        folder = self.new_folder()
        (folder / "simulator").mkdir()
        shutil.copy(BUILD / "simulator" / "libnccl.so.2", folder / "simulator")
        (folder / "tmp").mkdir()
        (folder / "tmp").chmod(0o777)
        folder.chmod(0o755)
        nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
        probe = [shutil.copy(PROBE, folder), "--simulate", "hang,transport=p2p", "--stall-timeout", "1"]
        run = self.start([*nobody, *probe], {"TMPDIR": str(folder / "tmp")}, folder).finish()
        self.assertEqual(run.code, 2, run.output)
        (stacks,) = (folder / "tmp").glob("ncclprobe-*/evidence/stacks.txt")
        self.assertIn("libnccl", stacks.read_text())
