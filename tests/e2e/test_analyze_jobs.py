"""`ncclprobe analyze` on how a job ended and who failed first. All logs here are made up and model-labelled."""

import gzip

from .test_analyze import AnalyzeTest, timeout, warn

FINISH = "[after training is done] datetime: 2026-01-01 11:00:00\n"
LOST_PEER = (
    "[rank0]: torch.distributed.DistBackendError: NCCL error: remote process exited or there was a network error\n"
)
TABLE = "#         out-of-place            in-place\n"
ROW = "  8  2  float  sum  -1  9.10  0.00  0.00  0  9.00  0.00  0.00  0\n"
HEADER = "# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor)\n"
PASSED = HEADER + TABLE + ROW + "# Out of bounds values : 0 OK\n"


def start(ranks=2, version="2.27.5", comm="0xf00", host="elm1"):
    return "".join(
        f"{host}:{10 + rank}:7 [{rank}] NCCL INFO {message}\n"
        for rank in range(ranks)
        for message in (
            f"NCCL version {version}+cuda12.9",
            f"ncclCommInitRank comm 0x1 rank {rank} nranks {ranks} commId {comm} - Init COMPLETE",
        )
    )


def steps(first=1, count=6, form="2026-01-01 10:{0:02}:00 step {0} loss 2.{0}\n"):
    return "".join(form.format(step) for step in range(first, first + count))


def traceback(error="KeyError: 'label'", prefix="[rank1]: ", function="step"):
    lines = ("Traceback (most recent call last):", f'  File "/src/train.py", line 42, in {function}', "    go()", error)
    return "".join(prefix + line + "\n" for line in lines)


def torchrun(rank=1, code=1, host="elm1", others=()):
    def block(one, its_code):
        signal = f"  traceback : Signal {-its_code} (SIG) received by PID 7\n" if its_code < 0 else ""
        return f"  host      : {host}\n  rank      : {one} (local_rank: 0)\n  exitcode  : {its_code} (pid: 7)\n{signal}"

    return (
        f"E0101 api.py:1] failed (exitcode: {code}) local_rank: 0 (pid: 7) of binary: python\n"
        + traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", "")
        + "".join(block(other, -15) for other in others)
        + "Root Cause (first observed failure):\n"
        + block(rank, code)
    )


def slurm(reason=" DUE TO TIME LIMIT", at="10:06:30", job=77):
    return f"slurmstepd: error: *** JOB {job} ON elm1 CANCELLED AT 2026-01-01T{at}{reason} ***\n"


class JobTest(AnalyzeTest):
    def assert_ends(self, text, status, finding=None, words="", **fields):
        report = self.analyze(text=text)
        self.assertEqual(report["status"], status, report["findings"])
        if finding is None:
            self.assertEqual(report["ids"], [])
        else:
            self.assert_leads(report, finding, **fields)
            self.assertIn(words, report["findings"][0]["title"])
        return report

    def analyze_files(self, files):
        folder = self.new_folder()
        for name, text in files.items():
            (folder / name).write_text(text)
        return self.analyze(folder)


class Progress(JobTest):
    def test_forms_of_a_step(self):
        for form in (
            "iteration {0:8}/  500 | lm loss: 2.1E+00\n",
            "{{'loss': 1.{0}, 'learning_rate': 0.001}}\n",
            "Epoch 1:  4{0}%|####      | 20{0}/500 [00:01<00:02]\r",
            "[rank0]: Train Step: {0}\n",
            "Avg generation throughput: 5{0}.1 tokens/s\n",
        ):
            with self.subTest(form):
                self.assert_ends(steps(form=form), "healthy", "end-not-shown", "making steps")

    def test_what_is_no_step(self):
        for form in (
            "Loading checkpoint shards:  {0}0%|##   | {0}/10 [00:01<00:02]\r",
            "    step = {0}\n",
            "        Tx Throughput                     : {0}000 KB/s\n",
            "step 1 of the set-up\n",
        ):
            with self.subTest(form):
                self.assert_ends(steps(form=form), "untested", "nothing-recognised")

    def test_a_run_that_shows_its_completion_is_healthy(self):
        for text in (FINISH, steps() + "Training complete\n", steps(form="step {0}/6 loss 2.{0}\n")):
            self.assert_ends(text, "healthy")

    def test_the_end_of_a_part_is_not_the_jobs_finish(self):
        def bar(label, done, total):
            return "".join(f"{label} 50%|##  | {one}/{total} [00:01<00:02]\r" for one in range(done - 2, done + 1))

        for text in (
            bar("", 99, 5000) + bar("", 12, 12),
            bar("Training:", 99, 5000) + steps(form="eval step {0}/6\n"),
            steps(form="step {0}/6\n") + bar("Training:", 2, 5000),
            steps(form="Step {0}/6 of epoch 1/10\n"),
        ):
            self.assert_ends(text, "healthy", "end-not-shown")

    def test_a_server_goes_on_after_a_bad_request(self):
        served = 'INFO: 192.0.2.1:5 - "POST /v1/completions HTTP/1.1" 200 OK\n'
        refused = traceback("ValueError: too long", "ERROR 01-01 [serving.py:1] ")
        self.assert_ends(refused + served * 5, "healthy", "error-outlived")
        idle = steps(form="Avg prompt throughput: 0.0 tokens/s, Avg generation throughput: 0.0 tokens/s, {0} reqs\n")
        self.assert_ends(served + refused + idle, "failed", "application-error")

    def test_a_caught_exception_in_the_other_stream(self):
        for caught in (traceback(prefix=""), "Exception in thread wandb:\n" + traceback(prefix="")):
            self.assertEqual(self.analyze_files({"a.out": steps(), "a.err": caught})["status"], "healthy")
        report = self.analyze_files({"a.out": steps(), "a.err": traceback(prefix="", function="<module>")})
        self.assert_leads(report, "application-error")

    def test_a_server_that_came_up(self):
        self.assert_ends("The server is fired up and ready to roll!\n", "healthy", "end-not-shown")

    def test_a_scripts_last_words_do_not_excuse_a_failure(self):
        self.assert_ends(steps() + traceback() + torchrun() + "Training complete\n", "failed", "application-error")
        report = self.analyze_files({"a.out": steps() + "Training complete\n", "a.err": torchrun(code=-9)})
        self.assert_leads(report, "rank-crashed", severity="error")

    def test_what_comes_after_the_finish_is_a_note(self):
        for late in (warn("[Service thread] Accept failed Resource temporarily unavailable"), torchrun(code=-6)):
            report = self.analyze(text=start() + steps() + FINISH + late)
            self.assertEqual(report["status"], "healthy", report["findings"])

    def test_an_exception_after_the_finish_may_have_cost_the_results(self):
        self.assert_ends(steps() + FINISH + traceback() + torchrun(), "degraded", "error-outlived", "raised KeyError")
        self.assert_ends(steps() + FINISH + torchrun(code=-9), "degraded", "error-outlived", "was killed")

    def test_a_peer_that_is_lost_after_the_last_step_is_no_failure(self):
        self.assert_ends(steps(form="step {0}/6\n") + LOST_PEER, "degraded", "rank-crashed", "after the last step")
        self.assert_ends(steps(form="step {0}/7\n") + LOST_PEER, "failed", "rank-crashed")

    def test_what_the_job_outlived_is_a_note(self):
        for early in (warn("Call to ibv_reg_mr failed"), traceback(prefix=""), "srun: error: a: task 0: Exited\n"):
            self.assertIn(
                "error-outlived", self.assert_ends(early + steps() + FINISH, "healthy", "error-outlived")["ids"]
            )
        last = steps(7, 1) + "{'train_runtime': 895.9}\n"
        for caught in (traceback(prefix=""), traceback(prefix="(Runner pid=7) ", function="<module>")):
            self.assert_ends(steps() + caught + last, "healthy", "error-outlived")

    def test_steps_do_not_undo_wrong_results_or_a_lost_gpu(self):
        self.assert_ends("NVRM: Xid (PCI:0000:3b:00): 79, pid=7\n" + steps() + FINISH, "failed", "gpu-hardware")

    def test_buffered_steps_do_not_undo_a_death(self):
        self.assert_ends(steps() + traceback() + steps(7) + torchrun(), "failed", "application-error")
        self.assert_ends(steps() + traceback(prefix="") + steps(7) + torchrun(), "failed", "application-error")
        self.assert_ends(steps() + traceback(prefix="", function="<module>") + steps(7), "failed", "application-error")
        self.assert_ends(steps() + traceback(prefix="") + steps(7, 1), "failed", "application-error")

    def test_source_code_and_ignored_exceptions_are_no_failure(self):
        for text in (
            '    raise RuntimeError("CUDA error: out of memory")\n    except KeyboardInterrupt:\n',
            "Exception ignored in: <function Pool.__del__>\n" + traceback(prefix=""),
            traceback(prefix="W0101 10:00:00.000 convert_frame.py:1] "),
        ):
            self.assert_ends(start() + steps() + text, "healthy", "end-not-shown")


class FirstFailure(JobTest):
    def test_an_exception_comes_before_its_fallout(self):
        for text in (traceback() + LOST_PEER, LOST_PEER + traceback(), traceback() + timeout(0)):
            report = self.assert_ends(
                start() + steps() + text + torchrun(),
                "failed",
                "application-error",
                "NCCL is not the cause: KeyError: 'label'",
                ranks=[1],
                hosts=["elm1"],
            )
            self.assertIn("raised at train.py:42 in step", report["findings"][0]["evidence"])

    def test_who_raised_it(self):
        for text, ranks in (
            (traceback(prefix=" 3: "), [3]),
            (traceback(prefix="[1,3]<stderr>:"), [3]),
            (traceback(prefix="[default1]:[rank9]: "), [9]),
            (traceback(prefix="") + torchrun(rank=5), [5]),
            (traceback(prefix=" 3: ") + torchrun(rank=25), [25]),
            (traceback(prefix=""), []),
        ):
            with self.subTest(text):
                self.assert_ends(text, "failed", "application-error", ranks=ranks)

    def test_any_type_of_exception(self):
        for error in ("mylib.errors.Refused: no", "StopIteration", "socket.timeout: timed out", "AssertionError"):
            self.assert_ends(traceback(error), "failed", "application-error", error.split(":")[0].split(".")[-1])
        self.assert_ends(traceback("ray.exceptions.RayTaskError(KeyError): ray::go()"), "failed", "application-error")
        boxed = "╭─ Traceback (most recent call last) ─╮\n" + "│ go() │\n" * 60 + "╰─╯\nAssertionError\n"
        self.assert_ends(boxed, "failed", "application-error", "AssertionError")
        native = "terminate called after throwing an instance of 'std::out_of_range'\n  what():  vector index\n"
        self.assert_ends(native, "failed", "application-error", "vector index")

    def test_errors_without_a_traceback(self):
        for line, words in (
            ("train.py: error: argument --lr: expected one argument", "argument --lr"),
            ("/usr/bin/python3: can't open file '/src/a.py': [Errno 2] No such file or directory", "can't open"),
            ("/usr/bin/python: No module named trainer", "trainer"),
            ("F0101 10:00:00.000 7 client.cc:100] Check failed: status.ok()", "status.ok()"),
            ("SyntaxError: invalid syntax", "SyntaxError"),
        ):
            self.assert_ends(line + "\n" + torchrun(code=2), "failed", "application-error", words)

    def test_the_launchers_own_signal_is_no_end_from_outside(self):
        text = start(6) + "".join(map(timeout, (1, 3, 4, 5))) + "elm1: rank 0 died from signal 15\n"
        report = self.assert_ends(text, "failed", "nccl-hang")
        self.assertNotIn("ended-from-outside", report["ids"])

    def test_an_absent_ranks_host_is_named(self):
        self.assert_ends(start(3) + timeout(0) + timeout(1), "failed", "rank-absent", ranks=[2], hosts=["elm1"])

    def test_of_chained_exceptions_the_last_counts(self):
        chain = "\nDuring handling of the above exception, another exception occurred:\n\n"
        text = traceback("KeyError: 'a'") + chain + traceback("ValueError: no such column")
        self.assert_ends(text, "failed", "application-error", "ValueError")

    def test_a_caught_exception_does_not_take_the_blame(self):
        for caught in (traceback("ImportError: no apex", ""), "Exception in thread a:\n" + traceback(prefix="")):
            self.assert_ends(start() + caught + timeout(0) + timeout(1) + torchrun(code=-6), "failed", "nccl-hang")

    def test_an_exception_after_a_timeout_is_its_fallout(self):
        report = self.analyze(text=start() + timeout(0) + timeout(1) + traceback())
        self.assertEqual((report["status"], report["ids"][0]), ("failed", "nccl-hang"))
        self.assertNotIn("application-error", report["ids"])

    def test_an_unknown_warning_fails_only_with_its_return_chain(self):
        warning = warn("The flux capacitor is empty")
        chain = "elm1:10:11 [0] NCCL INFO {}:12 -> 3\n"
        self.assert_ends(warning + chain.format("init.cc"), "failed", "nccl-error", "flux capacitor", hosts=["elm1"])
        self.assertEqual(self.analyze(text=warning + chain.format("misc/socket.cc") + start())["status"], "degraded")

    def test_signals(self):
        for text, words, ranks, hosts in (
            (torchrun(3, -9, "oak2", others=(0, 1)), "SIGKILL", [3], ["oak2"]),
            (torchrun(2, -11), "SIGSEGV", [2], ["elm1"]),
            ("srun: error: oak2: tasks 4-5: Segmentation fault (core dumped)\n", "SIGSEGV", [4, 5], ["oak2"]),
            (
                "mpirun noticed that process rank 6 with PID 0 on node oak3 exited on signal 7 (Bus error).\n",
                "SIGBUS",
                [6],
                ["oak3"],
            ),
            ("[launch.py:321:sigkill_handler] ['python'] exits with return code = -9\n", "SIGKILL", [], []),
            ("Killed\n", "SIGKILL", [], []),
            (slurm("").replace("JOB", "STEP") + "srun: error: oak2: task 9: Bus error\n", "SIGBUS", [9], ["oak2"]),
            ("command terminated with exit code 139\n", "SIGSEGV", [], []),
            ("      Reason:       OOMKilled\n      Exit Code:    137\n", "out of memory", [], []),
            (slurm("") + "slurmstepd: error: Detected 1 oom_kill event in StepId=77.0.\n", "out of memory", [], []),
        ):
            with self.subTest(text):
                self.assert_ends(steps() + text, "failed", "rank-crashed", words, ranks=ranks, hosts=hosts)

    def test_the_oom_killer_comes_before_earlier_warnings(self):
        early = "UserWarning: CUDA initialization: Error 34: CUDA driver is a stub library\n"
        text = early + "srun: error: oak2: task 2: Out Of Memory\n"
        self.assert_ends(text, "failed", "rank-crashed", "out of memory", ranks=[2], hosts=["oak2"])

    def test_a_crash_after_nccls_cuda_error_is_its_fallout(self):
        text = traceback("RuntimeError: NCCL error in: a.cpp:1, unhandled cuda error") + torchrun(code=-11)
        self.assert_ends(text, "failed", "nccl-error", ranks=[1])
        self.assert_ends(text.replace("cuda", "system"), "failed", "rank-crashed", "SIGSEGV")

    def test_a_bare_exit_code_is_a_failure_without_a_cause(self):
        text = start() + "srun: error: elm1: task 0: Exited with exit code 1\n"
        report = self.assert_ends(text, "failed", "rank-crashed", "code 1, and this input does not show why", ranks=[0])
        self.assertIn("ncclprobe", report["findings"][0]["settle"])

    def test_time_stamps_order_the_files(self):
        report = self.analyze_files(
            {
                "a.log": traceback("ValueError: later", "2026-01-01 10:00:09 [rank0]: "),
                "b.log": traceback("KeyError: earlier", "2026-01-01 10:00:01 [rank1]: "),
            }
        )
        self.assert_leads(report, "application-error", ranks=[1])


class EndedFromOutside(JobTest):
    SHUTDOWN = LOST_PEER + torchrun(code=-15) + "srun: error: elm1: task 0: Exited with exit code 1\n"

    def test_by_what(self):
        for end, words in (
            (slurm(), "time limit"),
            (slurm(" DUE TO PREEMPTION"), "preemption"),
            (slurm(" DUE TO JOB REQUEUE"), "requeued"),
            (slurm(""), "cancellation"),
            ("2026-01-01 10:06:30 Received 1 death signal, shutting down workers\n", "SIGHUP"),
            ("2026-01-01 10:06:30 Received Signals.SIGINT death signal, shutting down workers\n", "Ctrl-C"),
            ("Reason:           Evicted\n", "eviction"),
        ):
            with self.subTest(end):
                self.assert_ends(start() + steps() + end + self.SHUTDOWN, "healthy", "ended-from-outside", words)

    def test_without_steps_it_cannot_tell_and_blames_no_hardware(self):
        report = self.assert_ends(start() + traceback("KeyboardInterrupt"), "untested", "ended-from-outside", "Ctrl-C")
        self.assertEqual((len(report["ids"]), report["findings"][0]["settle"].split()[:2]), (1, ["ncclprobe", "#"]))

    def test_a_failed_node_is_not_healthy(self):
        self.assert_ends(steps() + slurm(" DUE TO NODE FAILURE"), "untested", "ended-from-outside", "node failed")

    def test_a_long_silence_before_the_end_is_a_stall(self):
        self.assert_ends(start() + steps() + slurm(at="11:52:00"), "failed", "nccl-hang", confidence="suspect")
        self.assert_leads(self.analyze_files({"a.out": steps(), "a.err": slurm(at="11:52:00")}), "nccl-hang")

    def test_another_time_zone_is_no_silence(self):
        self.assert_ends(start() + steps() + slurm(at="15:36:30"), "healthy", "ended-from-outside", "time zones")
        self.assert_ends(start() + steps() + slurm(at="12:05:58"), "healthy", "ended-from-outside", "time zones")
        self.assert_ends(start() + steps() + slurm(at="12:13:00"), "untested", "ended-from-outside", "time zones")

    def test_a_run_that_is_appended_after_the_end_can_fail(self):
        self.assert_ends(steps() + slurm(" DUE TO JOB REQUEUE") + traceback(), "failed", "application-error")
        self.assert_ends(steps() + slurm() + steps(7) + timeout(0) + timeout(1), "failed", "nccl-hang")
        self.assert_ends(steps() + slurm() + traceback(), "degraded", "error-outlived", "after the job was ended")

    def test_a_failure_before_the_end_leads(self):
        self.assert_ends(steps() + traceback() + slurm(), "failed", "application-error")


class SeveralJobs(JobTest):
    def statuses(self, report):
        return [job["status"] for job in report["jobs"]]

    def test_their_versions_may_differ(self):
        files = {"a.log": start(comm="0xa") + FINISH, "b.log": start(version="2.21.5", comm="0xb") + FINISH}
        report = self.analyze_files(files)
        self.assertEqual((report["ids"], self.statuses(report)), ([], ["healthy", "healthy"]))

    def test_one_that_finished_does_not_excuse_another(self):
        report = self.analyze_files({"slurm-1.out": steps() + traceback(), "slurm-2.out": steps() + FINISH})
        self.assert_leads(report, "application-error")
        self.assertEqual(self.statuses(report), ["failed", "healthy"])
        self.assertIn("slurm-1.out", report["findings"][0]["evidence"][-1])

    def test_the_streams_of_one_job_stay_together(self):
        report = self.analyze_files({"job.out": steps(), "job.err": traceback(prefix="") + torchrun(rank=4)})
        self.assert_leads(report, "application-error", ranks=[4])
        self.assertEqual(report["jobs"], [])

    def test_a_test_that_failed_is_not_undone_by_the_next(self):
        failed = (
            HEADER
            + TABLE
            + "elm1: Test NCCL failure common.cu:1 'remote process exited or there was a network error'\n"
        )
        for text, statuses in ((failed + PASSED, ["failed", "healthy"]), (PASSED + failed, ["healthy", "failed"])):
            self.assertEqual(self.statuses(self.assert_ends(text, "failed", "rank-crashed")), statuses)

    def test_a_test_before_training_excuses_nothing(self):
        self.assertEqual(self.statuses(self.analyze(text=PASSED + traceback() + torchrun())), ["healthy", "failed"])

    def test_a_test_that_stops_before_its_table(self):
        self.assert_ends(HEADER, "failed", "nccl-hang", "init", confidence="suspect")
        self.assert_ends(HEADER + PASSED, "failed", "nccl-hang", "init")
        self.assert_ends(HEADER + LOST_PEER, "failed", "rank-crashed", "peer went away")

    def test_redaction_hides_the_hosts_of_all(self):
        folder, out = self.new_folder(), self.new_folder()
        (folder / "slurm-1.out").write_text(traceback(prefix="") + torchrun(host="walnut7.lab.example.org"))
        (folder / "slurm-2.out").write_text(
            torchrun(code=0, host="hickory9.lab.example.org") + slurm().replace("77", "2")
        )
        (folder / "slurm-3.out").write_text(steps() + "srun: error: poplar3: task 1: Killed\n")
        self.run_analyze(folder, "--redact", "--out", out)
        saved = (out / "report.html").read_bytes() + gzip.decompress((out / "ncclprobe-report.tar.gz").read_bytes())
        self.assertIn(b"KeyError", saved)
        self.assertNotRegex(saved, rb"walnut|hickory|poplar|elm1|lab\.example")

    def test_the_last_attempt_decides(self):
        restart = "[default] Worker group FAILED. 2/3 attempts left; will restart worker group\n"
        first = start() + steps() + traceback() + restart
        report = self.assert_ends(
            first + start() + steps() + FINISH, "healthy", "application-error", "before a restart"
        )
        self.assertEqual(self.statuses(report), ["failed", "healthy"])
        self.assert_ends(first + start() + traceback("TypeError: again"), "failed", "application-error", "TypeError")
        self.assert_ends(first, "failed", "application-error", "KeyError")
