"""From a fault to its proven workaround."""

import re

from .harness import ProbeTest
from .machines import lay_out

P2P_OFF = {"NCCL_P2P_DISABLE": "1"}


class Workarounds(ProbeTest):
    def test_lost_peer_writes(self):
        run = self.simulate("hang,transport=p2p")
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assert_workaround(run, P2P_OFF)
        self.assertEqual(
            run.report["stages"], {"preflight": "pass", "p2p": "corrupt", "init": "pass", "collective": "hang"}
        )
        self.assertIn("still lose data", run.report["workaround"]["caveats"][0])
        self.assertLessEqual(len(run.stdout[run.stdout.index("FAILED") :].splitlines()), 24)
        evidence = run.folder / "out" / "evidence"
        self.assertIn("ranks 0-3: allreduce of 8 bytes, enqueued", (evidence / "steps.txt").read_text())
        self.assertIn("libnccl", (evidence / "stacks.txt").read_text())
        self.assertIn("via P2P", (evidence / "trial-1" / "rank-3.log").read_text())
        self.assertIn("<gpu", (evidence / "trial-1" / "rank-0.topology.xml").read_text())

    def test_nvls_is_tried_first(self):
        run = self.simulate("error,transport=nvls")
        self.assert_verdict(run, "failed", "nvls-broken")
        self.assertEqual(run.report["trials"][1]["settings"], {"NCCL_NVLS_ENABLE": "0"})

    def test_infiniband(self):
        run = self.simulate("hosts=2;corrupt,transport=ib")
        self.assert_verdict(run, "failed", "ib-transport-broken")
        self.assert_workaround(run, {"NCCL_IB_DISABLE": "1"})

    def test_one_hosts_sockets_name_it_and_have_no_cure(self):
        run = self.simulate("hosts=4;corrupt,transport=socket,host=2", ranks=8, environment={"NCCL_IB_DISABLE": "1"})
        self.assert_verdict(run, "failed", "host-at-fault")
        self.assertEqual((run.finding["hosts"], run.finding["confidence"]), (["simhost2"], "proven"))
        self.assertIsNone(run.report["workaround"])

    def test_two_broken_transports_need_two_settings(self):
        run = self.simulate("corrupt,transport=p2p;corrupt,transport=shm")
        self.assert_workaround(run, P2P_OFF | {"NCCL_SHM_DISABLE": "1"})
        self.assertIn("shm-transport-broken", run.ids)

    def test_the_users_settings_are_the_baseline(self):
        run = self.simulate("crash,transport=shm", environment=P2P_OFF)
        self.assert_verdict(run, "failed", "shm-transport-broken")
        self.assert_workaround(run, {"NCCL_SHM_DISABLE": "1"})

    def test_broken_p2p_that_the_user_avoids_is_degraded(self):
        run = self.simulate("hang,transport=p2p", environment=P2P_OFF)
        self.assert_verdict(run, "degraded", "p2p-broken")
        self.assertIn("still lose data", run.finding["caveat"])

    def test_differing_settings_blame_no_hardware(self):
        run = self.simulate("healthy", per_rank={1: {"NCCL_BUFFSIZE": "1048576"}})
        self.assert_verdict(run, "failed", "settings-differ")
        self.assertIn("wrong data at 64 KiB", run.finding["title"])
        self.assertEqual({one["scope"] for one in run.report["findings"] if one["severity"] != "info"}, {"config"})
        self.assert_workaround(run, {"NCCL_BUFFSIZE": None})

    def test_a_safe_protocol_is_never_undone(self):
        run = self.simulate("corrupt,proto=simple", "-e", "1K", ranks=2, environment={"NCCL_PROTO": "Simple"})
        self.assertIsNone(run.report["workaround"])
        self.assertEqual([trial for trial in run.report["trials"] if "NCCL_PROTO" in trial["settings"]], [])
        self.assertIn("setting-limits-search", run.ids)

    def test_a_hang_that_a_p2p_level_cures_is_still_a_failure(self):
        machine = lay_out(self.new_folder(), "a100-pcie-two-sockets", sockets=[2, 2])
        faults = "slow,stage=p2p,link=1-2;hang,stage=collective,transport=p2p,link=1-2,min-ranks=4"
        run = self.simulate(f"machine={machine};{faults}", "-e", "1K")
        self.assert_verdict(run, "failed")
        self.assertIn("p2p-transport-broken", run.ids)

    def test_a_network_that_is_missing_is_no_longer_asked_for(self):
        run = self.simulate("healthy", "-e", "1K", ranks=2, environment={"NCCL_NET": "IB"})
        self.assert_verdict(run, "failed", "bad-setting")
        self.assert_workaround(run, {"NCCL_NET": None})

    def test_leading_allreduce_around_a_bad_link_is_no_proven_cure(self):
        run = self.simulate("hosts=4;corrupt,link=3-4", "-e", "256K", ranks=8)
        self.assert_workaround(run, {"NCCL_ALGO": "allreduce:tree"}, "likely")
        self.assertIn("allgather gives wrong data", " ".join(run.report["workaround"]["caveats"]))
        self.assertNotIn("setting-cures", run.ids)
        self.assertIn("leaving the faulty part out", run.report["workaround"]["cost"])

    def test_subsets_do_without_the_graph_file(self):
        graphs = self.new_folder() / "graph.xml"
        graphs.write_text("".join(f'<gpu dev="{gpu}"/>\n' for gpu in range(4)))
        run = self.simulate("healthy", "-e", "1M", environment={"NCCL_GRAPH_FILE": str(graphs)})
        self.assert_verdict(run, "healthy")
        self.assertIn(2, [len(trial["ranks"]) for trial in run.report["trials"]])

    def test_a_fault_that_nothing_cures(self):
        run = self.simulate("corrupt,stage=collective,min-bytes=4K")
        self.assert_verdict(run, "failed", "data-corrupt")
        self.assertIsNone(run.report["workaround"])

    def test_a_rare_fault_says_how_rare_and_its_reproducer_repeats(self):
        flags = ["--repeat", "100", "--no-bisect", "-e", "8"]
        runs = (self.simulate("corrupt,stage=collective,chance=0.3", *flags, ranks=2) for _ in range(20))
        run = next(one for one in runs if len(one.report["trials"]) > 1)  # One that struck at once looks steady.
        self.assertIn(f"(intermittent: 1 of {len(run.report['trials'])} runs failed)", run.finding["title"])
        repeats = int(re.search(r"--repeat (\d+)", run.report["reproducer"]["command"])[1])
        self.assertLess(0.7**repeats, 0.05)

    def test_no_bisect(self):
        run = self.simulate("hang,stage=init", "--no-bisect", "--init-timeout", "3")
        self.assert_verdict(run, "failed", "nccl-hang")
        self.assertEqual((len(run.report["trials"]), run.report["stages"]["init"]), (1, "hang"))
