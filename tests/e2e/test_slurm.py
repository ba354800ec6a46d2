"""The Slurm scripts and the launch traps, on real Slurm."""

import json
import re
import shlex
import unittest

from .harness import BUILD, PROBE, ProbeTest, mpi_kind, wait_for
from .machines import lay_out
from .slurm import SCRIPTS, Slurm, full_disk
from .test_attach import STANDIN

GUARD = SCRIPTS / "ncclprobe-guard"
PLUGIN = "pmi2" if mpi_kind() == "mpich" else "pmix"
QUICK = ["--stall-timeout", "1", "-e", "4K"]
HEALTHY = ["--simulate", "healthy", "--out", "out", *QUICK]
LOST_P2P = "hang,transport=p2p"
cluster = {}


def setUpModule():
    cluster["slurm"] = Slurm(unittest.addModuleCleanup)


class SlurmTest(ProbeTest):
    def setUp(self):
        self.slurm = cluster["slurm"]
        self.slurm.reset()
        self.folder = self.new_folder()

    def submit(self, *command, host="head"):
        return self.start([*self.slurm.network.inside(host), *command], self.slurm.environment, self.folder).finish()

    def sbatch(self, flags, *script):
        """Waits for the job's last run. Returns scontrol's description of it, and all that it printed."""
        log = self.folder / "job.log"
        log.write_text("")
        words = ["sbatch", "--parsable", "--output=job.log", "--open-mode=append", *flags.split(), *script]
        number = self.slurm.ask(*words, folder=self.folder)

        def ended():
            job = self.slurm.job(number)
            return job["JobState"] in ("COMPLETED", "FAILED") and job

        try:
            return wait_for(ended, "the end of the job", 180, pause=0.2), log.read_text()
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.slurm.job(number)}\n{log.read_text()}") from None

    def script(self, *lines):
        (self.folder / "job.sh").write_text("\n".join(["#!/bin/bash", *lines, ""]))
        return "job.sh"

    def saved(self, pattern):
        return json.loads((next(self.folder.glob(pattern)) / "report.json").read_text())


class Attach(SlurmTest):
    def test_job_reaches_all_its_nodes(self):
        ranks = shlex.join(map(str, ["srun", "--mpi=none", *STANDIN, "absent"]))
        flags = ["--parsable", "-N2", "-n4", "--overcommit", "--export=ALL,NCCL_RAS_ADDR=localhost:1"]
        number = self.slurm.ask("sbatch", *flags, self.script(ranks), folder=self.folder)
        self.addCleanup(self.slurm.ask, "scancel", number)
        wait_for(lambda: len(list(self.folder.glob("ready-*"))) == 4, "the start of the ranks", 120)
        run = self.submit(PROBE, "attach", "--job", number, "--stall-timeout", "1", "--out", "out")
        self.assert_verdict(run, "failed", "rank-absent")
        self.assertEqual((run.finding["ranks"], len(run.report["hosts"]), run.stdout.count("FAILED")), ([2], 2, 1))
        self.assertEqual(self.slurm.job(number)["JobState"], "RUNNING")
        self.assertIn("not one running job", self.submit(PROBE, "attach", "--job", "999999").stderr)


class Launches(SlurmTest):
    def advised(self, output):
        return re.search(r"Run: ([^\n]*)", output)[1].replace(" ncclprobe ", f" {shlex.quote(PROBE)} ")

    def test_srun_needs_no_pmi(self):
        self.slurm_runs_four_ranks("--mpi=none", "--ntasks-per-node=2", PROBE, *HEALTHY)

    def test_a_task_can_stand_for_a_node(self):
        for plugin in ("none", PLUGIN):
            self.slurm_runs_four_ranks(f"--mpi={plugin}", "-n2", PROBE, "-g", "2", "--overwrite", *HEALTHY)

    def test_the_guides_burn_in_gives_fleet_a_row_for_each_node(self):
        srun = ["srun", "-N", "2", "--ntasks-per-node", "2", "--gpus-per-node", "2"]
        run = self.submit(*srun, PROBE, "--duration", "2", "--collectives", "all", *HEALTHY)
        self.assert_verdict(run, "healthy")
        self.assertGreaterEqual(run.report["burn_in"]["seconds"], 2)
        hosts = json.loads(self.ncclprobe("fleet", "--json", "out", folder=self.folder).stdout)["hosts"]
        self.assertEqual([(host["host"], host["status"]) for host in hosts], [("n1", "healthy"), ("n2", "healthy")])

    def slurm_runs_four_ranks(self, *command):
        run = self.submit("srun", "-N2", "--gres=gpu:2", *command)
        self.assert_verdict(run, "healthy")
        self.assertEqual([rank["host"] for rank in run.report["ranks"]], ["n1", "n1", "n2", "n2"])

    def test_a_failure_without_pmi_gets_a_reproducer_that_fails_again(self):
        flags = ["--simulate", LOST_P2P, "--no-bisect", "--out", "out", *QUICK]
        run = self.submit("srun", "--mpi=none", "-N2", "-n4", "--gres=gpu:2", PROBE, *flags)
        self.assert_verdict(run, "failed")
        command = shlex.split(run.report["reproducer"]["command"])
        self.assertEqual(command[:3], ["srun", "-n", "4"])
        self.assertEqual(self.submit(*command).code, 2)

    def test_a_bare_start_in_a_job_gets_a_command_for_all_its_gpus(self):
        flags = "-N2 --ntasks-per-node=1 --cpus-per-task=8 --gpus-per-node=2"
        job, output = self.sbatch(flags, self.script(shlex.join([PROBE, *HEALTHY])))
        self.assertEqual(job["ExitCode"], "3:0", output)
        job, output = self.sbatch(flags, self.script(self.advised(output)))
        self.assertEqual((job["ExitCode"], len(self.saved("out")["ranks"])), ("0:0", 4), output)

    def test_one_plain_task_tests_its_whole_node(self):
        run = self.submit("srun", "-n1", "--gres=gpu:2", PROBE, *HEALTHY, "-g", "2")
        self.assert_verdict(run, "healthy")
        self.assertEqual(len(run.report["ranks"]), 2)

    def on_recorded_gpus(self, *flags):
        """This simulated machine obeys CUDA_VISIBLE_DEVICES."""
        machine = lay_out(self.new_folder(), "rtx-a5000-iommu")
        return self.submit("srun", f"--mpi={PLUGIN}", *flags, PROBE, *HEALTHY, "--simulate", f"machine={machine}")

    def test_scancel_leaves_the_report_so_far_and_nothing_running(self):
        probe = [PROBE, "--simulate", "hang,stage=collective", "--stall-timeout", "100", "--out", "out"]
        launch = ["srun", f"--mpi={PLUGIN}", "-N2", "-n4", "--gpus-per-node=2", *probe]
        run = self.start([*self.slurm.network.inside("head"), *launch], self.slurm.environment, self.folder)
        run.await_output("\ninit ")
        self.slurm.ask("scancel", "--partition=all")
        report = run.finish(60).report
        self.assertEqual((report["status"], report["early_end"]["reason"]), ("untested", "signal"), run.output)
        self.assertEqual(
            report["stages"], {"preflight": "pass", "p2p": "pass", "fabric": "not-applicable", "init": "pass"}
        )

    def test_a_reproducer_keeps_each_tasks_settings(self):
        odd_one = ["sh", "-c", '[ "$SLURM_PROCID" = 1 ] && export NCCL_PROTO=Simple; exec "$@"', "sh"]
        run = self.submit("srun", f"--mpi={PLUGIN}", "-N1", "-n2", *odd_one, PROBE, *HEALTHY)
        self.assert_verdict(run, "failed", "settings-differ")
        again = self.submit("sh", "-c", run.report["reproducer"]["command"])
        self.assertEqual(again.code, 2, again.output)
        self.assertIn("NCCL_PROTO", again.stdout)

    def test_gpus_per_task(self):
        run = self.on_recorded_gpus("-N2", "-n4", "--gpus-per-task=1")
        self.assert_verdict(run, "healthy")
        self.assertEqual(len({(rank["host"], rank["pci"]) for rank in run.report["ranks"]}), 4)

    def test_more_ranks_than_gpus(self):
        run = self.on_recorded_gpus("-N2", "-n4", "--gres=gpu:2")  # Slurm puts three on the first node
        self.assert_verdict(run, "untested", "too-many-ranks")
        self.assertIn("-N 2 --ntasks-per-node=2 ncclprobe", run.finding["fix"])

    def test_a_prolog_is_not_taken_for_a_job_of_many_tasks(self):
        line = f"cd {shlex.quote(str(self.folder))} && {shlex.join([PROBE, *HEALTHY])} --out $SLURMD_NODENAME"
        (self.slurm.hooks / "prolog").write_text(f"#!/bin/sh\n{line}\n")
        (self.slurm.hooks / "prolog").chmod(0o755)
        run = self.submit("srun", "-N2", "-n4", "true")
        self.assertEqual((run.code, self.saved("gpu2")["status"]), (0, "healthy"), run.output)


class Jobs(SlurmTest):
    def sanity(self, flags, spec):
        return self.sbatch(flags, SCRIPTS / "sanity.sbatch", "--mpi", PLUGIN, "--simulate", spec, *QUICK)

    def guard(self, spec, *options):
        words = [GUARD, "--mpi", PLUGIN, "--simulate", spec, *QUICK, *options, "--", "echo", "training  starts"]
        return shlex.join(map(str, words))

    def test_the_sanity_job_names_only_the_bad_node(self):
        job, output = self.sanity("-N4 --gpus-per-node=2", "hosts=4;corrupt,host=2,transport=ib")
        self.assertEqual(job["ExitCode"], "2:0", output)
        self.assertIn("SIMULATED: to leave out the nodes at fault: --exclude=gpu3\n", output)
        self.assertIn("\nexport NCCL_IB_DISABLE=1\n", (next(self.folder.glob("*/workaround.sh"))).read_text())

    def test_training_starts_after_a_probe_of_every_gpu(self):
        for flags in ("--ntasks-per-node=1 --cpus-per-task=8 --gpus-per-task=2", "-n4 --gpus-per-task=1"):
            with self.subTest(flags):
                job, output = self.sbatch(f"-N2 {flags}", self.script(self.guard("healthy", "--strict")))
                self.assertIn("training  starts", output)
                self.assertEqual(len(self.saved(f"ncclprobe-{job['JobId']}.1")["ranks"]), 4)

    def test_only_strict_mode_stops_for_a_degraded_or_untested_result(self):
        cases = [("healthy", "--min-busbw", "1000", "--no-bisect"), ("healthy", "--mpi", "absent")]
        lines = [f"{self.guard(*case, *mode)}; echo code $?" for case in cases for mode in ([], ["--strict"])]
        _, output = self.sbatch("-N1 --gpus-per-node=2", self.script(*lines))
        seen = re.findall(r"^(training|code \d)", output, re.MULTILINE)
        self.assertEqual(seen, ["training", "code 0", "code 1", "training", "code 0", "code 3"], output)

    def test_a_fault_of_every_node_excludes_none(self):
        script = self.script("exec " + self.guard(LOST_P2P, "--requeue", "2", "--no-bisect"))
        job, output = self.sbatch("-N2 --gpus-per-node=2", script)
        self.assertEqual((job["ExitCode"], job["Restarts"]), ("2:0", "0"), output)
        self.assertNotIn("--exclude", output)
        self.assertNotIn("training", output)

    def test_requeue_keeps_earlier_exclusions_and_stops_at_its_bound(self):
        script = self.script("exec " + self.guard(f"{LOST_P2P},host=0", "--requeue", "1", "--no-bisect"))
        job, output = self.sbatch("-N2 --gpus-per-node=2 --exclude=gpu1", script)
        self.assertEqual((job["ExitCode"], job["Restarts"]), ("2:0", "1"), output)
        self.assertEqual((job["ExcNodeList"], job["NodeList"]), ("gpu1,gpu2", "gpu[3-4]"), output)
        self.assertIn("--exclude=gpu1,gpu2,gpu3\n", output)
        self.assertNotIn("training", output)

    def test_a_full_disk_does_not_start_the_training(self):
        guard = self.guard("corrupt,rank=1,stage=collective", "--no-bisect", "--reports", full_disk(self))
        job, output = self.sbatch("-N2 --gpus-per-node=2", self.script(guard))
        self.assertEqual(job["ExitCode"], "2:0", output)
        self.assertNotIn("training", output)

    def test_srun_takes_the_given_options_and_a_missing_program_is_no_failure(self):
        guard = self.guard("healthy", "--srun=--label", "--program", "/absent/ncclprobe", "--strict")
        job, output = self.sbatch("-N1 --gpus-per-node=2", self.script(guard))
        self.assertEqual(job["ExitCode"], "3:0", output)
        self.assertRegex(output, r"(?m)^1: .*/absent/ncclprobe")

    def test_a_mistyped_option_is_not_an_untested_cluster(self):
        run = self.submit(GUARD, "--strikt", "--", "echo", "training")
        self.assertEqual((run.code, run.stdout), (3, ""))
        self.assertIn("--strikt", run.stderr)


class Hooks(SlurmTest):
    def configure(self, spec, *options, drain="yes", more=""):
        lines = [
            f"drain={drain}",
            f"reports={shlex.quote(str(self.folder))}",
            f"spare_reports={shlex.quote(str(self.folder / 'spare'))}",
            f"prometheus={shlex.quote(str(self.folder / 'node.prom'))}",
            f"options=({shlex.join(['--simulate', spec, *QUICK, *options])})",
            f"NCCLPROBE={shlex.quote(str(BUILD / 'ncclprobe'))}",
            f"export SLURM_CONF={self.slurm.environment['SLURM_CONF']}",
            more,
        ]
        (self.slurm.hooks / "ncclprobe.conf").write_text("\n".join(lines))

    def install(self, name, script):
        (self.slurm.hooks / name).unlink(missing_ok=True)
        (self.slurm.hooks / name).symlink_to(SCRIPTS / script)
        return self.slurm.hooks / name

    def start_health_check(self):
        """In the bare environment that slurmd gives it, so that the test need not wait for the interval."""
        hook = self.install("health", "ncclprobe-health-check")
        return self.start([*self.slurm.network.inside("n2"), "env", "-i", "SLURMD_NODENAME=gpu2", hook])

    def health_check(self):
        return self.start_health_check().finish()

    def assert_left_alone(self, run, status):
        self.assertEqual((run.code, self.slurm.reason("gpu2")), (0, "none"), run.output)
        self.assertEqual(self.saved("gpu2/health-check")["status"], status, run.output)

    def test_the_prolog_lets_a_job_onto_a_healthy_node_and_drains_a_bad_one(self):
        self.install("prolog", "ncclprobe-prolog")
        job = ["srun", "--nodelist=gpu2", "--gres=gpu:2", "echo", "ran"]
        self.configure("healthy", "-g", "2", more="expect_gpus=8")
        self.assertEqual(self.submit(*job).stdout, "ran\n")
        self.assertEqual(self.saved("gpu2/prolog")["plan"]["expect_gpus"], 2)
        self.configure(LOST_P2P, "--no-bisect")
        self.assertEqual(self.submit(*job).stdout, "")
        self.assertRegex(self.slurm.reason("gpu2"), r"^ncclprobe: SIMULATED p2p-broken: peer copies .* are lost$")

    def test_a_prolog_with_a_broken_configuration_drains_nothing(self):
        self.install("prolog", "ncclprobe-prolog")
        for line in ("options=(", "exit 1", "NCCLPROBE=/absent", "options=(--nonsense)"):
            with self.subTest(line):
                self.configure(LOST_P2P, more=line)
                self.assertEqual(self.submit("srun", "--nodelist=gpu2", "--gres=gpu:1", "echo", "ran").stdout, "ran\n")

    def test_a_dead_gpu_drains_its_node(self):
        self.configure("hang,rank=2")
        self.assertEqual(self.health_check().code, 1)
        self.assertRegex(self.slurm.reason("gpu2"), "^ncclprobe: SIMULATED .*rank 2")
        self.assertIn('ncclprobe_status{simulated="true"} 2\n', (self.folder / "node.prom").read_text())
        self.assertEqual(self.saved("gpu2/last-fault")["status"], "failed")

    def test_a_gpu_that_fails_only_in_nccl_is_found_in_the_time_left(self):
        self.configure("corrupt,rank=1,stage=collective")
        self.assertEqual(self.health_check().code, 1)
        self.assertRegex(self.slurm.reason("gpu2"), "^ncclprobe: SIMULATED gpu-at-fault: .*rank 1")

    def test_no_drain_unless_configured_and_proven_of_this_node(self):
        self.configure(LOST_P2P, "--no-bisect", drain="no")
        self.assert_left_alone(self.health_check(), "failed")
        self.configure("hang,proto=ll", "--no-bisect")
        self.assert_left_alone(self.health_check(), "failed")
        self.configure("slow,transport=p2p", "--no-bisect")
        self.assert_left_alone(self.health_check(), "degraded")
        self.configure(f"{LOST_P2P};machine={lay_out(self.new_folder(), 'rtx-a5000-iommu', nvml={'0': 'processes=1'})}")
        self.assert_left_alone(self.health_check(), "untested")

    def test_software_and_slow_starts_drain_nothing(self):
        self.configure("crash,transport=p2p,version=2.27.7", "--no-bisect")
        self.assert_left_alone(self.health_check(), "failed")
        self.configure("hang,stage=init,rank=1", "--budget", "10")
        self.assert_left_alone(self.health_check(), "failed")
        self.configure("corrupt,stage=p2p,link=0-3", "--nccl-lib", "/none")
        self.assertEqual((self.health_check().code, self.slurm.reason("gpu2")), (0, "none"))

    def test_a_node_that_boots_before_its_fabric_manager_is_not_drained(self):
        self.install("health", "ncclprobe-health-check")
        self.configure(f"machine={lay_out(self.new_folder(), 'booting-node')}", "-g2", more="expect_gpus=8")
        self.slurm.boot("gpu2")
        self.assertEqual((self.saved("gpu2/health-check")["status"], self.slurm.reason("gpu2")), ("untested", "none"))

    def test_a_fault_drains_only_after_the_grace_time_of_a_boot(self):
        self.install("health", "ncclprobe-health-check")
        for uptime, setting, reason in [(20, "", "^none$"), (20, "boot_grace=10", "lost$"), (9000, "", "lost$")]:
            with self.subTest(uptime=uptime, setting=setting):
                machine = lay_out(self.new_folder(), "rtx-a5000-iommu", sockets=[2], uptime=uptime)
                self.configure(f"{LOST_P2P};machine={machine}", "-g2", "--no-bisect", more=setting)
                self.slurm.boot("gpu2")
                self.assertEqual(self.saved("gpu2/health-check")["status"], "failed")
                self.assertRegex(self.slurm.reason("gpu2"), reason)
                self.slurm.ask("scontrol", "update", "NodeName=gpu2", "State=UNDRAIN", check=False)

    def hold_the_probe(self):
        """Starts a health check whose probe waits for the file `go`, and then finds the node's copies lost."""
        probe, began, go = self.folder / "probe", self.folder / "began", self.folder / "go"
        wait = f"touch {shlex.quote(str(began))}; until [ -e {shlex.quote(str(go))} ]; do sleep 0.1; done"
        probe.write_text(f'#!/bin/sh\n[ "$1" = summary ] || {{ {wait}; }}\nexec {shlex.quote(PROBE)} "$@"\n')
        probe.chmod(0o755)
        self.configure(LOST_P2P, "--no-bisect", more=f"NCCLPROBE={shlex.quote(str(probe))}")
        check = self.start_health_check()
        wait_for(began.exists, "the probe's start")
        return check, go

    def test_a_job_that_starts_stops_the_health_check(self):
        self.configure("hang,stage=collective", "--stall-timeout", "100")
        check = self.start_health_check()
        output = self.folder / "gpu2/health-check/output.txt"
        wait_for(lambda: output.exists() and "\ninit " in output.read_text(), "the health check's collectives")
        self.install("prolog", "ncclprobe-prolog")
        self.configure("healthy", "-g", "2")
        job = self.submit("srun", "--nodelist=gpu2", "--gres=gpu:2", "cat", output)
        self.assertIn("got a signal", job.stdout, job.output)
        self.assertEqual((check.finish().code, self.slurm.reason("gpu2")), (0, "none"), check.output)
        self.assertEqual(self.saved("gpu2/prolog")["status"], "healthy")
        self.assertFalse((self.folder / "node.prom").exists())

    def test_without_a_prolog_a_job_during_the_health_check_voids_its_failure(self):
        for job in (["sbatch", "--wrap=touch ran; sleep 100"], ["srun", "sh", "-c", "sleep 1; touch ran"]):
            with self.subTest(job[0]):
                self.setUp()
                check, go = self.hold_the_probe()
                self.slurm.ask(job[0], "--nodelist=gpu2", "--gres=gpu:1", *job[1:], folder=self.folder)
                wait_for((self.folder / "ran").exists, "the job's start")
                if job[0] == "srun":
                    self.slurm.await_idle()
                go.touch()
                self.assert_left_alone(check.finish(), "failed")
                self.assertIn("does not count", check.stderr)

    def test_a_full_disk_does_not_save_a_bad_node(self):
        self.configure(LOST_P2P, "--no-bisect", more=f"reports={shlex.quote(str(full_disk(self)))}")
        self.assertEqual(self.health_check().code, 1)
        self.assertRegex(self.slurm.reason("gpu2"), "^ncclprobe: SIMULATED p2p-broken")
        self.assertEqual(self.saved("spare/gpu2/last-fault")["status"], "failed")

    def test_the_reason_of_another_stays(self):
        self.configure(LOST_P2P, "--no-bisect")
        self.slurm.ask("scontrol", "update", "NodeName=gpu2", "State=DRAIN", "Reason=fan replacement")
        self.health_check()
        self.assertEqual(
            (self.saved("gpu2/health-check")["status"], self.slurm.reason("gpu2")), ("failed", "fan replacement")
        )

    def test_a_reason_given_during_the_prolog_stays(self):
        self.install("prolog", "ncclprobe-prolog")
        self.configure(LOST_P2P, "--no-bisect", more="scontrol update NodeName=gpu2 State=DRAIN Reason=recabling")
        run = self.submit("srun", "--nodelist=gpu2", "--gres=gpu:2", "echo", "ran")
        self.assertEqual((run.stdout, self.slurm.reason("gpu2")), ("", "recabling"))

    def test_the_gpus_of_a_job_are_left_alone_even_while_it_sleeps(self):
        self.configure(LOST_P2P)
        self.slurm.ask("sbatch", "--nodelist=gpu2", "--gres=gpu:1", "--wrap=touch began; sleep 100", folder=self.folder)
        wait_for((self.folder / "began").exists, "the job's start")
        self.assertEqual(self.health_check().code, 0)
        self.install("prolog", "ncclprobe-prolog")
        self.assertEqual(self.submit("srun", "--nodelist=gpu2", "echo", "no GPU needed").code, 0)
        self.assertEqual(list(self.folder.glob("gpu2/*/report.json")), [])
