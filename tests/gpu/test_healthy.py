from .rig import OLD_NCCL, SHM, SOCKETS, GpuTest


def host_copies(run):
    (result,) = (one["data"] for one in run.report["stage_results"] if one["stage"] == "p2p")
    return result["host_copies"]


class Healthy(GpuTest):
    def assert_healthy(self, run, transports):
        self.assert_verdict(run, "healthy")
        self.assertFalse(run.report["simulated"])
        self.assertEqual({name.split("/")[0] for name in run.report["trials"][0]["transports"]}, transports)

    def test_p2p(self):
        run = self.probe()
        self.assert_healthy(run, {"P2P"})
        self.assertEqual([link["outcome"] for link in run.report["links"]], ["pass"] * 12)
        copies = host_copies(run)
        self.assertEqual([(copy["to_host_gbps"] > 0, copy["slow"]) for copy in copies], [(True, False)] * 4)
        self.assertIn("copy-speed-unjudged", run.ids)
        self.assertEqual([row["bytes"] for row in run.report["measurements"]], [8 << i for i in range(25)])

    def test_without_a_launcher_or_any_flag(self):
        run = self.show(self.ncclprobe("--out", "out", environment={"NCCL_SOCKET_IFNAME": "lo"}))
        self.assert_verdict(run, "healthy")

    def test_a_burn_in_repeats_the_stages_and_leaves_nothing_behind(self):
        run = self.probe("--duration", "20", "-e", "1M", ranks=2)
        self.assert_healthy(run, {"P2P"})
        self.assertGreater(run.report["burn_in"]["cycles"], 3)
        fleet = self.show(self.ncclprobe("fleet", run.folder / "out"))
        self.assertEqual(fleet.code, 0)
        self.assertIn("1 healthy", fleet.stdout)

    def test_shm(self):
        self.assert_healthy(self.probe(environment=SHM), {"SHM"})

    def test_sockets(self):
        self.assert_healthy(self.probe(environment=SOCKETS), {"NET"})

    def test_two_hosts(self):
        hosts = {rank: {"NCCL_HOSTID": f"host{rank // 2}"} for rank in range(4)}
        self.assert_healthy(self.probe(per_rank=hosts), {"P2P", "NET"})

    def test_one_rank(self):
        run = self.probe(ranks=1)
        self.assert_healthy(run, set())
        self.assertIn("single-rank", run.ids)
        (copy,) = host_copies(run)
        self.assertGreater(min(copy["to_host_gbps"], copy["from_host_gbps"]), 0.1 * copy["rated_gbps"])

    def test_two_and_eight_ranks(self):
        for ranks in (2, 8):
            self.assert_healthy(self.probe(ranks=ranks), {"P2P"})

    def test_every_collective_type_and_operator(self):
        everything = ["--collectives", "all", "-d", "all", "-o", "all", "-b", "1000", "-e", "1M", "-f", "1000"]
        run = self.probe(*everything, "--stages", "collective", ranks=3)
        self.assert_healthy(run, {"P2P"})
        self.assertEqual(len(run.report["measurements"]), 2 * 12 * (3 * 6 + 4))

    def test_an_nccl_that_cannot_share_a_gpu_uses_sockets(self):
        if not OLD_NCCL:
            self.skipTest("*** set NCCLPROBE_TEST_OLD_NCCL to an NCCL before 2.30 ***")
        self.assert_healthy(self.probe("-e", "1M", nccl=OLD_NCCL), {"NET"})
