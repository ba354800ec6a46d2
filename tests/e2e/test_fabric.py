"""The fabric stage: the real verbs code over make-believe cards, and the search on simulated ones."""

import json
import tarfile

from .harness import ProbeTest
from .soft_hosts import cards_of, fabric_of, needs_root, on_soft_hosts

CLUSTER = "hosts=4;cards=2"


@needs_root
class RealVerbs(ProbeTest):
    def raw(self, fault, *arguments, environment=None, hosts=3, **options):
        command = on_soft_hosts(["--stages", "fabric", *arguments], hosts, **options)
        return self.start(command, {"FABRIC_FAULT": fault, "NCCL_SOCKET_IFNAME": "lo"} | (environment or {})).finish()

    def test_healthy_cards_pass_without_a_gpu_or_nccl(self):
        for link in ("ib", "roce"):
            run = self.raw("", "--repeat", "2", link=link)
            self.assert_verdict(run, "healthy")
            cards = fabric_of(run)["cards"]
            self.assertEqual([(card["outcome"], card["gbps"] > 0) for card in cards], [("pass", True)] * 6)
            self.assertEqual({card["gid_index"] for card in cards}, {3 if link == "roce" else None})

    def test_a_faulty_card_is_named(self):
        for fault, status, finding, words in [
            ("drop", "failed", "nic-broken", "status 12"),
            ("unrouted", "failed", "nic-broken", "Connection timed out"),
            ("corrupt,min-bytes=4096", "failed", "nic-broken", "wrong data"),
            ("corrupt,min-bytes=100000", "failed", "nic-broken", "512 KiB"),
            ("flap,after=500000", "failed", "nic-broken", "link_downed grew by 1"),
            ("drop,mtu=1024", "failed", "mtu-mismatch", "an MTU of 1024"),
            ("slow", "degraded", "nic-slow", "similar cards reach"),
            ("memlock", "failed", "locked-memory", "ibv_reg_mr"),
        ]:
            with self.subTest(fault):
                run = self.raw(f"{fault},host=1,nic=1")
                self.assert_verdict(run, status, finding)
                self.assertEqual(run.finding["nics"], [{"host": "node1", "device": "mlx5_1", "port": 1}])
                self.assertEqual(run.finding["confidence"], "proven", run.output)
                self.assertIn(words, " ".join(run.finding["evidence"]))

    def test_rails_that_do_not_cross_are_a_note_and_a_card_on_the_wrong_one_is_a_fault(self):
        run = self.raw("drop,cross-rail")
        self.assert_verdict(run, "healthy")
        self.assertIn("rails-not-routed", run.ids)
        run = self.raw("drop,cross-rail;miscabled,host=2,nic=0,rail=1")
        self.assertEqual(run.finding["title"], "network card mlx5_0 on node2 is cabled to another rail")

    def test_the_settings_of_nccl_are_obeyed(self):
        self.assert_verdict(self.raw("drop,nic=1", environment={"NCCL_IB_HCA": "^mlx5_1"}), "healthy")
        run = self.raw("drop,gid=0", link="roce", environment={"NCCL_IB_GID_INDEX": "0"})
        self.assert_verdict(run, "failed", "roce-gid")
        self.assertIn("NCCL_IB_GID_INDEX=3", run.finding["fix"])
        for condition, variable in [("tc=7", "NCCL_IB_TC"), ("sl=7", "NCCL_IB_SL"), ("pkey=7", "NCCL_IB_PKEY")]:
            run = self.raw(f"drop,{condition}", link="roce", cards=1, environment={variable: "7"})
            self.assert_verdict(run, "failed", "bad-setting")

    def test_a_container_without_the_devices_is_named(self):
        run = self.raw("", options={1: ["no-devices"]})
        self.assert_verdict(run, "failed", "nic-skipped")
        self.assertEqual(run.finding["hosts"], ["node1"])

    def test_what_cannot_be_tested_is_untested_and_never_failed(self):
        for option, words in [("efa", "EFA"), ("no-devices", "/dev/infiniband")]:
            run = self.raw("drop", hosts=2, options={0: [option], 1: [option]})
            self.assert_verdict(run, "untested", "fabric-untested")
            self.assertIn(words, run.finding["title"])

    def test_a_port_that_is_down_everywhere_is_unused(self):
        self.assert_verdict(self.raw("", options={host: ["down=1"] for host in range(3)}), "healthy")

    def test_one_host_tests_its_own_ports(self):
        self.assert_verdict(self.raw("", "-g", "1", hosts=1), "healthy")
        run = self.raw("corrupt,nic=1", "-g", "1", hosts=1)
        self.assert_verdict(run, "failed", "nic-broken")
        self.assertEqual(cards_of(run.finding), [("node0", "mlx5_1")])


class SimulatedCards(ProbeTest):
    def probe(self, faults, *arguments, cluster=CLUSTER, **options):
        return self.simulate(f"{cluster};{faults}" if faults else cluster, "-e", "64K", *arguments, **options)

    def view(self, run, *arguments):
        return self.ncclprobe("summary", *arguments, run.folder / "out").stdout

    def test_a_named_card_goes_straight_to_confirmation_and_reaches_every_view(self):
        run = self.probe("hang,host=2,nic=1", "--redact", ranks=8)
        self.assert_verdict(run, "failed", "nic-broken")
        self.assert_workaround(run, {})
        self.assertEqual(run.report["workaround"]["per_host"], {"simhost2": {"NCCL_IB_HCA": "^=mlx5_1"}})
        purposes = [trial["purpose"] for trial in run.report["trials"]]
        self.assertEqual(purposes, ["baseline", "subset", "candidate", "confirm", "confirm"])
        self.assertEqual(run.report["trials"][1]["ranks"], [0, 1, 2, 3, 6, 7])

        self.assertEqual(self.view(run, "exclude").split(), ["simhost2"])
        self.assertIn("mlx5_1 on simhost2", self.view(run, "drain-reason", "--host", "simhost2"))
        self.assertEqual(self.view(run, "drain-reason", "--host", "simhost1"), "")
        labels = 'host="simhost2",device="mlx5_1",port="1",id="nic-broken"'
        self.assertIn(f'ncclprobe_nic_findings{{simulated="true",{labels}', self.view(run, "prometheus"))
        self.assertRegex((run.folder / "out" / "report.html").read_text(), r"title='mlx5_1'>FAIL")
        with tarfile.open(next((run.folder / "out").glob("*.tar.gz"))) as bundle:
            for member in bundle:
                self.assertNotIn(b"simhost2", bundle.extractfile(member).read(), member.name)

        good = self.probe("", ranks=8)
        self.assert_verdict(good, "healthy")
        changes = json.loads(self.ncclprobe("diff", "--json", good.folder / "out", run.folder / "out").stdout)
        cards = [one["where"] for one in changes["differences"] if one["topic"] == "cards"]
        self.assertEqual(cards, ["mlx5_1 on simhost2"])

    def test_each_fault_gets_its_own_way_round(self):
        for faults, finding, settings, environment in [
            ("hang,cross-rail;miscabled=1:0", "nic-broken", {"NCCL_IB_HCA": "^=mlx5_0"}, {}),
            ("roce;hang,gid=0", "roce-gid", {"NCCL_IB_GID_INDEX": "3"}, {"NCCL_IB_GID_INDEX": "0"}),
            ("error,gpu-memory,host=1", "gpudirect-broken", {"NCCL_NET_GDR_LEVEL": "LOC"}, {}),
            ("hang,transport=ib", "path-broken", {"NCCL_IB_DISABLE": "1"}, {}),
        ]:
            with self.subTest(faults):
                run = self.probe(faults, environment=environment)
                self.assert_verdict(run, "failed", finding)
                self.assert_workaround(run, settings)

    def test_broken_gpudirect_is_proven_only_by_its_cure(self):
        for arguments, confidence in [((), "proven"), (("--stages", "p2p,fabric"), "likely")]:
            with self.subTest(confidence):
                run = self.probe("error,gpu-memory,host=1", *arguments, environment={"NCCL_NET_GDR_LEVEL": "SYS"})
                self.assert_verdict(run, "failed", "gpudirect-broken")
                self.assertEqual(run.finding["confidence"], confidence, run.output)

    def test_two_hosts_get_a_proven_way_round_but_neither_card_is_proven_at_fault(self):
        run = self.probe("hang,host=1,nic=1", cluster="hosts=2;cards=2", ranks=4)
        self.assert_verdict(run, "failed", "path-broken")
        self.assertEqual(run.finding["confidence"], "likely", run.output)
        self.assertEqual(cards_of(run.finding), [("simhost0", "mlx5_1"), ("simhost1", "mlx5_1")])
        self.assertEqual(run.report["workaround"]["confidence"], "proven", run.output)
        self.assertEqual(self.view(run, "exclude").split(), [])

    def test_a_dead_path_between_two_hosts_leads_and_clears_a_harmless_setting(self):
        for arguments in [(), ("--no-bisect",)]:
            with self.subTest(arguments):
                run = self.probe(
                    "roce;hang,host=1,nic=1",
                    *arguments,
                    cluster="hosts=2;cards=2",
                    environment={"NCCL_IB_GID_INDEX": "0"},
                )
                self.assert_verdict(run, "failed", "path-broken")
                severities = {one["id"]: one["severity"] for one in run.report["findings"]}
                self.assertEqual(severities["roce-gid"], "info", run.output)

    def test_a_second_fault_is_still_searched_for(self):
        run = self.probe("corrupt,host=2,nic=1;corrupt,host=0,stage=collective", cluster="hosts=5;cards=2", ranks=5)
        blamed = {one["id"]: one["hosts"] for one in run.report["findings"] if one["hosts"] == ["simhost0"]}
        self.assertEqual(cards_of(run.finding), [("simhost2", "mlx5_1")], run.output)
        self.assertIn("host-at-fault", blamed, run.output)

    def test_a_path_that_no_ring_uses_fails_the_run(self):
        run = self.probe("hang,path=0-3", cluster="hosts=5;cards=2", ranks=5)
        self.assert_verdict(run, "failed", "path-broken")
        self.assertEqual((run.report["stages"]["collective"], run.finding["hosts"]), ("pass", ["simhost0", "simhost3"]))
        self.assertIn("--stages fabric", run.report["reproducer"]["command"])

    def test_without_cards_nccl_finds_that_path(self):
        run = self.probe("corrupt,path=0-3", cluster="hosts=5", ranks=5)
        self.assert_verdict(run, "failed", "link-at-fault")
        self.assertEqual(run.finding["hosts"], ["simhost0", "simhost3"])
        self.assertEqual(run.report["stages"]["fabric"], "not-applicable")

    def test_a_card_that_only_nccl_shows_is_named(self):
        run = self.probe("error,host=2,nic=1,stage=collective")
        self.assertEqual(run.report["stages"]["fabric"], "pass")
        self.assert_verdict(run, "failed", "nic-broken")
        self.assertEqual(cards_of(run.finding), [("simhost2", "mlx5_1")])
        self.assertEqual(run.report["workaround"]["per_host"], {"simhost2": {"NCCL_IB_HCA": "^=mlx5_1"}})

    def test_one_host_looks_at_its_own_ports_only_if_asked(self):
        host = {"cluster": "hosts=1;cards=2", "ranks": 2}
        self.assertNotIn("fabric", self.probe("corrupt,nic=1", **host).report["stages"])
        run = self.probe("corrupt,nic=1", "--own-ports", **host)
        self.assert_verdict(run, "failed", "nic-broken")
        self.assertIn("mlx5_1 on simhost0", self.view(run, "drain-reason"))

    def test_a_fault_that_was_found_stands_when_the_budget_ends(self):
        spec = f"{CLUSTER};corrupt,host=1,nic=1;freeze,host=3,stage=fabric,min-bytes=100K"
        run = self.ncclprobe("--simulate", spec, "-g", "4", "--out", "out", "--stall-timeout", "60", "--budget", "12")
        self.assert_verdict(run, "failed", "nic-broken")
        self.assertIn("ended-early", run.ids)

    def test_a_worker_that_freezes_holds_nothing_up_and_is_not_blamed(self):
        run = self.probe("freeze,host=1,stage=fabric")
        self.assert_verdict(run, "degraded", "fabric-untested")
        self.assertEqual(self.view(run, "exclude").split(), [])
