"""`ncclprobe analyze` on Flight Recorder dumps and COLL lines: the captured ones, and made-up ones."""

import gzip
import json
import pickle

from .test_analyze import CASES, AnalyzeTest, timeout

ABSENT = CASES / "captured/torch-absent"
WRONG_OP = CASES / "captured/torch-wrong-op"


def entry(name="all_reduce", size=8, done=True, group="0", batch=False, **fields):
    return {
        "profiling_name": f"nccl:{name}",
        "process_group": (group, ""),
        "input_sizes": [[size]],
        "output_sizes": [[size]],
        "input_dtypes": ["Float"],
        "state": "completed" if done else "scheduled",
        "retired": done,
        "is_p2p": name.startswith(("send", "recv", "coalesced")),
        "batch": batch,
    } | fields


def dump(entries, groups, lost=0):
    """Numbers the entries as PyTorch does, and drops the first `lost` as its ring would."""
    counts, numbered = {}, []
    for record, one in enumerate(entries):
        group = counts.setdefault(one["process_group"][0], {"collective_seq_id": 0, "p2p_seq_id": 0})
        if not one["batch"]:
            group["p2p_seq_id" if one["is_p2p"] else "collective_seq_id"] += 1
        numbered.append(one | group | {"record_id": record})
    config = {name: {"name": name, "ranks": str(ranks)} for name, ranks in groups.items()}
    return {"version": "2.10", "pg_config": config, "pg_status": {}, "entries": numbered[lost:]}


def info(rank, message):
    return f"elm:{100 + rank}:7 [{rank}] NCCL INFO {message}\n"


def init(rank, size=3, comm=0xA0, origin="commId 0xf00"):
    return info(rank, f"ncclCommInitRank comm {comm + rank:#x} rank {rank} nranks {size} {origin} - Init COMPLETE")


def coll(rank, name="AllReduce", count=8, op=0, root=0, comm=0xA0, op_count=0):
    return info(
        rank,
        f"{name}: opCount {op_count:x} sendbuff (nil) recvbuff 0x1 count {count} datatype 7 op {op} root {root} "
        f"comm {comm + rank:#x} [nranks=3] stream (nil)",
    )


class Captured(AnalyzeTest):
    def test_an_absent_rank(self):
        for paths, confidence in (
            ([ABSENT], "likely"),
            ([ABSENT / "out.log.gz"], "likely"),
            (sorted(ABSENT.glob("fr_*")), "suspect"),
        ):
            report = self.analyze(*paths)
            self.assert_leads(report, "rank-absent", ranks=[2], confidence=confidence)
            self.assertIn("collective 15", report["findings"][0]["title"])

    def test_a_wrong_collective(self):
        for path in (WRONG_OP, WRONG_OP / "out.log.gz"):
            report = self.analyze(path)
            self.assert_leads(report, "collective-mismatch", ranks=[1], confidence="likely")
            self.assertRegex(report["findings"][0]["title"], "collective 15: broadcast .* on rank 1, but allreduce")
        self.assert_leads(self.analyze(*WRONG_OP.glob("fr_*")), "rank-absent", ranks=[1], confidence="suspect")

    def test_a_log_that_starts_late_or_is_cut_off_shows_no_mismatch(self):
        lines = gzip.decompress((ABSENT / "out.log.gz").read_bytes()).splitlines(keepends=True)
        for cut in range(95, 190, 7):
            for part in (lines[cut:189], [*lines[:cut], lines[cut][:90]], lines[:cut] + lines[cut + 9 : 189]):
                findings = self.analyze(text=b"".join(part))["findings"]
                self.assertNotIn("collective-mismatch", [finding["id"] for finding in findings], cut)


class Dumps(AnalyzeTest):
    def analyze_dumps(self, ranks, groups=None, encode=pickle.dumps, suffix="", lost=0):
        folder = self.new_folder()
        for rank, entries in enumerate(ranks):
            content = dump(entries, groups or {"0": list(range(len(ranks)))}, lost)
            (folder / f"trace_{rank}{suffix}").write_bytes(encode(content))
        return self.analyze(folder)

    def test_each_encoding_shows_a_wrong_size(self):
        ranks = [[entry(), entry(size=1 << 40 if rank == 1 else 8), entry()] for rank in range(3)]
        forms = [(lambda data, n=n: pickle.dumps(data, n), "") for n in (2, 3, 4, 5)]
        forms += [(lambda data: json.dumps(data).encode(), ".json")]
        forms += [(lambda data: gzip.compress(pickle.dumps(data)), ".pkl.gz")]
        for encode, suffix in forms:
            report = self.analyze_dumps(ranks, encode=encode, suffix=suffix)
            self.assert_leads(report, "collective-mismatch", ranks=[1], confidence="proven")
            self.assertIn(f"collective 2: allreduce of {1 << 40} float", report["findings"][0]["title"])

    def test_legitimate_differences_are_healthy(self):
        def calls(rank):
            return [
                entry("all_to_all", 3 + rank),
                entry("gather", 8 * rank),
                entry(f"send {rank}->{1 - rank}", 4 + rank, done=False),
                entry(f"recv {rank}<-{1 - rank}", 5 - rank, done=False, batch=True),
                entry("coalesced", batch=True),
                entry(),
            ]

        for lost in (0, 3):
            report = self.analyze_dumps([calls(0), calls(1)], lost=lost)
            self.assertEqual((report["status"], report["ids"]), ("healthy", []))

    def test_hangs(self):
        stuck = entry(done=False, retired=True)
        other = entry(done=False, retired=True, group="1")
        pair = {"0": [0, 1, 2], "1": [1, 2]}
        for finding, culprits, ranks, groups in (
            ("rank-absent", [2], [[stuck], [other], [entry(group="2")]], pair | {"2": [2]}),
            ("deadlock", [1, 2], [[stuck], [stuck, other], [other, stuck]], pair),
            ("send-unmatched", [1], [[entry(), entry("send 0->1", done=False, retired=True)], [entry()]], None),
            ("nccl-hang", [], [[stuck]] * 3, None),
        ):
            with self.subTest(finding):
                self.assert_leads(self.analyze_dumps(ranks, groups), finding, ranks=culprits)

    def analyze_unfinished_only(self, ranks):
        """Such dumps hold no finished call. `ranks` counts each rank's finished and open calls in group 7."""
        folder = self.new_folder()
        for rank, (finished, unfinished) in enumerate(ranks):
            status = {"last_enqueued_collective": finished + unfinished, "last_completed_collective": finished}
            entries = [
                entry(done=False, group="7", pg_id=1, record_id=90 + at, collective_seq_id=finished + at + 1)
                for at in range(unfinished)
            ]
            content = dump([], {"7": list(range(len(ranks)))}) | {"entries": entries, "pg_status": {"1": status}}
            (folder / f"trace_{rank}").write_bytes(pickle.dumps(content))
        return self.analyze(folder)

    def test_a_rank_without_entries_is_placed_by_its_groups_status(self):
        self.assert_leads(self.analyze_unfinished_only([(40, 1), (40, 0), (40, 1)]), "rank-absent", ranks=[1])

    def test_a_rank_that_its_peers_have_left_behind(self):
        self.assert_leads(self.analyze_unfinished_only([(43, 1), (43, 1), (40, 4)]), "rank-behind", ranks=[2])

    def test_dumps_from_different_moments_show_no_fault(self):
        report = self.analyze_dumps([[entry()] * count + [entry(done=False)] for count in (3, 9, 6)])
        self.assertEqual(report["status"], "healthy")

    def test_what_is_not_plain_or_too_large_is_refused(self):
        nested, shared, circular = [], [0], []
        for _ in range(40):
            nested = [nested]
        for _ in range(20):
            shared = [shared] * 8
        circular.append(circular)
        good = pickle.dumps(dump([entry()], {"0": [0]}), 2)
        for reason, content, name in (
            ("more than plain data", pickle.dumps({"pg_config": range(3)}), "trace_0"),
            ("nested", pickle.dumps({"pg_config": nested}), "trace_0"),
            ("nested", pickle.dumps({"pg_config": circular}), "trace_0"),
            ("nested", json.dumps({"pg_config": nested}).encode(), "trace_0"),
            ("expand", pickle.dumps({"pg_config": shared}), "trace_0"),
            ("cut off", good[:-20], "trace_0"),
            ("damaged", good[:-1] + b"e.", "trace_0"),
            ("breaks at byte", b'{"pg_config": {', "trace_0"),
            ("its rank", good, "trace"),
            ("not a Flight Recorder dump", pickle.dumps([1]), "trace_0"),
        ):
            with self.subTest(reason):
                path = self.new_folder() / name
                path.write_bytes(content)
                report = self.analyze(path)
                self.assertEqual(report["status"], "untested")
                self.assertIn(reason, report["logs"]["skipped"][0])


class CollLines(AnalyzeTest):
    def errors(self, text):
        return [finding["title"] for finding in self.analyze(text=text)["findings"] if finding["severity"] != "info"]

    def test_operator_and_root_count_only_where_they_are_used(self):
        def job(calls):
            return "".join(init(rank) + calls(rank) for rank in range(3))

        legitimate = job(
            lambda rank: (
                coll(rank, op=1000 + rank, root=rank)
                + coll(rank, "AllGather", op=rank)
                + coll(rank, "Send", 4 + rank, root=(rank + 1) % 3)
                + coll(rank, "Recv", 4 + (rank - 1) % 3, root=(rank - 1) % 3)
            )
        )
        self.assertEqual(self.errors(legitimate), [])
        for text in (job(lambda r: coll(r, op=r // 2)), job(lambda r: coll(r, "Broadcast", root=r // 2))):
            self.assert_leads(self.analyze(text=text), "collective-mismatch", ranks=[2], hosts=["elm"])

    def test_the_parts_of_a_split_are_compared_apart(self):
        def job(size_of):
            text = ""
            for rank in range(4):
                message = f"ncclCommSplit comm {0xB0 + rank:#x} rank {rank % 2} nranks 2 parent {0xA0 + rank:#x} "
                text += init(rank, 4) + info(rank, message + f"splitCount 1 color {rank // 2} key 0 - Init COMPLETE")
                text += coll(rank, count=size_of(rank), comm=0xB0)
            return text

        self.assertEqual(self.errors(job(lambda rank: 8 + rank // 2)), [])
        self.assert_leads(self.analyze(text=job(lambda rank: 8 + rank // 3)), "collective-mismatch", ranks=[2, 3])

    def test_a_mismatch_long_past_is_found_as_a_range(self):
        text = ""
        for rank in range(3):  # a communicator this large leaves each rank few calls
            text += init(rank, 4096) + coll(rank) * 100 + coll(rank, count=8 + rank // 2) + coll(rank) * 200
        report = self.analyze(text=text)
        self.assert_leads(report, "collective-mismatch", ranks=[2])
        self.assertIn("between collectives 97 and 104", report["findings"][0]["title"])

    def test_a_lost_line_in_a_job_that_ran_on_is_no_fault(self):
        def steps(rank):
            return (coll(rank) + coll(rank, "AllGather")) * 20

        text = "".join(init(rank) + steps(rank) + coll(rank) * (rank != 1) + steps(rank) for rank in range(3))
        self.assertEqual(self.errors(text), [])

    def test_a_rank_that_is_behind_is_a_fault_only_with_a_stall(self):
        text = "".join(init(rank) + coll(rank) * (4 if rank == 1 else 5) for rank in range(3))
        self.assert_leads(self.analyze(text=text), "rank-absent", ranks=[1], severity="info")
        self.assert_leads(self.analyze(text=text + "^C\n"), "rank-absent", ranks=[1], severity="error")

    def test_without_init_lines_the_calls_are_lined_up_by_opcount(self):
        def job(last):
            return "".join(coll(r, op_count=5) + coll(r, last if r == 1 else "AllReduce", op_count=6) for r in range(3))

        self.assert_leads(self.analyze(text=job("Broadcast")), "collective-mismatch", ranks=[1], confidence="suspect")
        self.assertNotIn("collective-mismatch", self.analyze(text=job("AllReduce"))["ids"])

    def test_a_table_that_runs_into_a_line_makes_no_new_process(self):
        text = "".join(init(rank) + coll(rank) for rank in range(3))
        text += "  8  2  float  sum      -1" + coll(0) + coll(1) + coll(2)
        text += "".join(coll(rank, "AllGather") for rank in range(3))
        self.assertEqual(self.analyze(text=text)["ids"], ["end-not-shown"])


def counts(rank, enqueued, completed):
    return (
        f"[rank{rank}]:[E1 ProcessGroupNCCL.cpp:3] [PG ID 0 PG GUID 0(default_pg) Rank {rank}] Received a dump signal "
        f"due to a collective timeout from rank 0. Last enqueued NCCL work: {enqueued}, "
        f"last completed NCCL work: {completed}.\n"
    )


class Watchdogs(AnalyzeTest):
    def blamed(self, text):
        return [one["ranks"] for one in self.analyze(text=text)["findings"] if one["ranks"]]

    def test_in_a_pipeline_only_the_rank_with_nothing_unfinished_is_absent(self):
        text = timeout(0, "COALESCED") + timeout(1, "COALESCED") + counts(2, 120, 120) + counts(3, 13, 8)
        self.assertEqual(self.blamed(text), [[2]])

    def test_a_rank_that_waits_in_an_earlier_collective_is_not_absent(self):
        self.assertEqual(self.blamed(timeout(0) + timeout(1).replace("90", "88").replace("89", "87")), [])

    def test_counts_of_different_groups_are_not_compared(self):
        self.assertEqual(self.blamed(timeout(0, group=1) + timeout(1, group=2).replace("90", "12")), [])

    def test_the_desync_report_names_the_rank(self):
        text = timeout(0) + "  [3] finished collective #89, but didn't join collective #90 (count from 1)\n"
        self.assert_leads(self.analyze(text=text), "rank-absent", ranks=[3], confidence="likely")
