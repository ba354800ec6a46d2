"""`ncclprobe analyze` on NCCL's own messages. All samples are made up and model-labelled."""

import gzip
import json

from .test_analyze import FAILURE, AnalyzeTest, timeout, warn

# The wordings of status 12: to 2.19, 2.20, 2.22, 2.28, 2.29 and 2.32.
UNANSWERED = (
    "NET/IB : Got completion from peer {peer}<5> with error 12, opcode 0, len 0, vendor err 129 (Recv)",
    "NET/IB : Got completion from peer {peer}<5> with status=12 opcode=0 len=0 vendor err 129 (Recv)",
    "NET/IB: Got completion from peer {peer}<5> with status=12 opcode=0 len=0 vendor err 129 (Recv){gids} hca {card}",
    "NET/IB: Got completion from peer {peer}<5> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) reqSize=8 "
    "vendor_err=129 req_type=Recv{gids} hca {card}",
    "NET/IB: Got completion from peer {peer}<5> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) "
    "vendor_err=129 {gids} hca {card}",
    "NET/IB: Got completion from peer {peer}<5> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) "
    "vendor_err=129 qp_num=7 {gids} hca {card}",
)

CAUSES = {
    "XML Import Channel : dev 4 not found.": "graph-file",
    "XML Parse : Unexpected EOF": "topology-file",
    "Attribute busid of node nic not found": "topology-detection",
    "Could not find real path of /sys/class/pci_bus/0000:01/../../0000:01:00.0": "topology-detection",
    "Error : too many XML nodes (max 256)": "topology-detection",
    "Detected mixed local Net device counts across ranks (min 3, max 4).": "nic-count-differs",
    "TOPO/NET : Tried to merge too many NICs. 8 > 4": "nic-merge",
    "NET/IB : mlx5_2:1 async fatal event: local catastrophic error": "nic-broken",
    "NET/IB: read failed in ncclIbRoceGetVersionNum: Invalid argument": "roce-gid",
    "gdr_map(handle 1, size 65536) failed: 22": "gdrcopy-failed",
    "Call to pthread_create failed: Resource temporarily unavailable": "host-limit",
    "Invalid config cgaClusterSize attribute value -3": "bad-setting",
    "recvProxySetup: net plugin returned invalid value for maxP2pBytes 0": "nccl-build-differs",
    "cudaArch 1200 dynamic smem 90000 exceeds device/fn maxSharedMem 80000": "nccl-too-old",
    "FP8 reduction support begins with sm90 capable devices.": "feature-missing",
    "Reduce : recvbuff allocated on device 0 mismatchs with NCCL device 3": "bad-argument",
    "Reduce : invalid root 4 (root should be in the 0..4 range)": "bad-argument",
    "Invalid rank requested : 4/4": "nccl-misuse",
    "Trying to recv to self without a matching send": "call-order",
    "comm 0x1 has already been destroyed": "call-order",
    "Proxy append out of bounds": "nccl-error",
}

GOING_ON = {
    "RMA/Socket : rma_socket requires GDRCopy; and GDR Copy is not available": ("healthy", []),
    "[Service thread] Accept failed Resource temporarily unavailable": ("healthy", []),
    "NET/IB : mlx5_0:1 Got non-fatal async event: LID change(11)": ("healthy", []),
    "NET/IB : Unable to open device mlx5_9": ("healthy", ["nic-skipped"]),
    "Invalid NCCL_NTHREADS 100 (must be a multiple of 32)": ("healthy", ["bad-setting"]),
    "Could not open XML topology file /etc/t.xml : No such file or directory": ("degraded", ["topology-file"]),
    "NET/IB : mlx5_0:1 Got non-fatal async event: port error(10)": ("degraded", ["ib-link"]),
}


def info(message, number=1):
    return f"elm{number}:10:11 [0] NCCL INFO {message}\n"


def start(*numbers, kind="IB"):
    cards = f"[0]mlx5_0:1/{kind} [1]mlx5_1:1/{kind}"
    return "".join(info(f"NET/IB : Using {cards} [RO]; OOB eth0:192.0.2.{number}<0>", number) for number in numbers)


def init(number, *settings):
    lines = [f"{name} set by environment to {value}." for name, value in settings]
    lines += ["Using network IB", f"ncclCommInitRank comm 0x1 rank {number} nranks 3 cudaDev 0 - Init COMPLETE"]
    return "".join(info(line, number) for line in lines)


def unanswered(number, peer, card="mlx5_1", gids="", form=UNANSWERED[-1]):
    return warn(form.format(peer=f"192.0.2.{peer}", card=card, gids=gids), f"elm{number}:10:11")


def nic(number, device="mlx5_1"):
    return {"host": f"elm{number}", "device": device, "port": 1}


CLOSED = info("comm 0x1 rank 0 nranks 2 cudaDev 0 - Destroy COMPLETE")
DEAD_CARD = start(1, 2, 3) + unanswered(1, 2) + unanswered(2, 3) + unanswered(2, 1)


class Completions(AnalyzeTest):
    def test_each_wording_names_the_host_that_all_errors_share(self):
        for form in UNANSWERED:
            with self.subTest(form):
                report = self.analyze(text=start(1, 2, 3) + unanswered(1, 2, form=form) + unanswered(3, 2, form=form))
                self.assert_leads(report, "ib-link", hosts=["elm2"], nics=[], confidence="suspect")
                self.assertRegex(report["findings"][0]["evidence"][1], "from .*elm1 to elm2")

    def test_a_card_that_fails_with_several_partners(self):
        preface = warn("NET/IB: Got CQE with error (devIndex=0, req=0x1, comm=0x1 (recv), wr_id=0, qp_num=7)")
        flushed = unanswered(3, 1, form=UNANSWERED[2].replace("12 ", "5 ").replace("129", "244"))
        report = self.analyze(text=preface + DEAD_CARD + flushed)
        self.assert_leads(report, "nic-broken", hosts=["elm2"], nics=[nic(2)], confidence="likely")

    def test_a_card_whose_partners_say_nothing_is_only_a_suspect(self):
        report = self.analyze(text=start(1, 2, 3) + unanswered(2, 1) + unanswered(2, 3))
        self.assert_leads(report, "nic-broken", nics=[nic(2)], confidence="suspect")

    def test_a_host_that_fails_on_several_cards(self):
        report = self.analyze(text=DEAD_CARD + unanswered(2, 3, "mlx5_0"))
        self.assert_leads(report, "ib-link", hosts=["elm2"], nics=[])

    def test_a_pair_that_fails_both_ways(self):
        report = self.analyze(text=start(1, 2, 3) + unanswered(1, 2) + unanswered(2, 1, "mlx5_0"))
        self.assert_leads(report, "path-broken", nics=[nic(1), nic(2, "mlx5_0")], confidence="suspect")

    def test_nobody_is_blamed_without_one_common_end(self):
        for text in (unanswered(1, 2), unanswered(1, 2) + unanswered(3, 4)):
            report = self.analyze(text=start(1, 2, 3, 4) + text)
            self.assert_leads(report, "ib-link", hosts=[], nics=[])
            self.assertIn("from mlx5_1 on elm1 to elm2", report["findings"][0]["title"])

    def test_a_peer_that_failed_of_itself_has_no_broken_link(self):
        text = start(1, 2, 3) + warn("Cuda failure 'out of memory'", "elm2:10:11") + unanswered(1, 2) + unanswered(3, 2)
        self.assertEqual(self.analyze(text=text)["ids"], ["gpu-out-of-memory"])

    def test_without_info_lines_a_peer_is_an_address_or_known_by_its_gid(self):
        report = self.analyze(text=unanswered(1, 2) + unanswered(3, 2))
        self.assert_leads(report, "ib-link", hosts=[])
        self.assertIn("192.0.2.2 does not answer", report["findings"][0]["title"])
        text = "".join(
            unanswered(one, other, gids=f" localGid ::ffff:198.51.100.{one} remoteGids::ffff:198.51.100.{other}")
            for one, other in ((1, 2), (2, 1), (3, 2))
        )
        self.assert_leads(self.analyze(text=text), "nic-broken", hosts=["elm2"])

    def test_a_warning_that_pytorch_repeats(self):
        message = UNANSWERED[2].format(peer="192.0.2.2", card="mlx5_1", gids="")
        report = self.analyze(text=f"{FAILURE}[rank3]: Last error:\n[rank3]: {message}\n")
        self.assertIn("requests failed from mlx5_1 to 192.0.2.2", report["findings"][0]["evidence"])

    def test_a_link_local_gid_points_to_the_index_and_not_to_a_card(self):
        gids = " localGid fe80::200:ff:fe00:{} remoteGidsfe80::200:ff:fe00:{}"
        errors = [unanswered(one, other, gids=gids.format(one, other)) for one, other in ((1, 2), (2, 1), (2, 3))]
        report = self.analyze(text=start(1, 2, 3, kind="RoCE") + "".join(errors))
        self.assert_leads(report, "roce-gid")
        self.assertIn("link-local", report["findings"][0]["title"])
        self.assertNotIn("nic-broken", report["ids"])

    def test_a_port_that_went_down_is_named(self):
        down = warn("NET/IB : mlx5_1:1 Got async error event: port error", "elm2:10:11")
        self.assert_leads(self.analyze(text=down + DEAD_CARD), "ib-link", nics=[nic(2)], confidence="likely")

    def test_redaction_hides_hosts_addresses_and_gids(self):
        text = DEAD_CARD + unanswered(2, 3, gids=" localGid 2001:db8::77:1 remoteGids2001:db8::77:2")
        out = self.new_folder()
        self.run_analyze("--redact", "--out", out, "-", text=text.encode())
        (bundle,) = out.glob("*.tar.gz")
        self.assertNotRegex(gzip.decompress(bundle.read_bytes()), rb"elm\d|192\.0\.2|::77:\d")
        finding = self.analyze(bundle)["findings"][0]
        self.assertEqual(len(finding["nics"]), 1)
        self.assertEqual([card["host"] for card in finding["nics"]], finding["hosts"])


class Warnings(AnalyzeTest):
    def test_each_kind_has_its_cause(self):
        for message, cause in CAUSES.items():
            with self.subTest(message):
                self.assert_leads(self.analyze(text=warn(message) + FAILURE), cause, severity="error")

    def test_the_same_words_in_other_text_show_nothing(self):
        text = "".join(f'  WARN("{message}");\n' for message in CAUSES if "NET/IB" not in message)
        text += "[1.0] [elm1:10:0] ib_md.c:1 UCX ERROR ibv_reg_mr(address=0x1) failed: Cannot allocate memory\n"
        self.assertEqual(self.analyze(text=text + CLOSED)["ids"], [])

    def test_what_nccl_outlives_is_no_failure(self):
        for message, expected in GOING_ON.items():
            report = self.analyze(text=warn(message) + CLOSED)
            self.assertEqual((report["status"], report["ids"]), expected, message)

    def test_a_topology_file_is_blamed_if_there_is_one(self):
        text = info("NCCL_TOPO_FILE set by environment to /etc/t.xml") + warn("Attribute arch of node cpu not found")
        self.assert_leads(self.analyze(text=text), "topology-file", severity="error")

    def test_a_refused_launch_after_a_trimmed_kernel_suspects_this_nccl(self):
        launch = "elm1:10:11 [0] enqueue.cc:9 NCCL WARN Cuda failure 1 'invalid argument'\n" + FAILURE
        self.assert_leads(self.analyze(text=launch), "nccl-error")
        trimmed = info("ncclMaxSharedMem 90000 exceeds device/fn maxSharedMem 80000")
        self.assert_leads(self.analyze(text=trimmed + launch), "nccl-too-old", confidence="suspect")


class Grammar(AnalyzeTest):
    def facts(self, text):
        return self.analyze(text=text)["logs"]

    def test_time_stamps_places_and_levels(self):
        for time in ("", "[2026-01-01 10:00:00] ", "[2026-01-01 10:00:00.123456] ", "10:00:00 ", "1767261600.123"):
            for place in ("init.cc:1 NCCL WARN", "init.cc:1 (commAlloc) NCCL WARN", "init.cc:1 (commAlloc) NCCL ATTN"):
                report = self.analyze(text=f"{time}elm1:10:11 [0] {place} Failed to malloc 8 bytes\n")
                self.assert_leads(report, "host-limit", hosts=["elm1"])

    def test_other_levels_are_no_warnings(self):
        for line in ("[0] init.cc:1 (f) NCCL ATTN news", "[0] 1.5 f:1 NCCL TRACE news", "NCCL CALL ncclGroupEnd()"):
            self.assertEqual(self.analyze(text=f"elm1:10:11 {line}\n{CLOSED}")["ids"], [], line)

    def test_the_start_and_end_of_an_init(self):
        comm = "comm 0x1 rank 5 nranks 8 cudaDev 0 nvmlDev 0 busId 1000"
        for line, sign in (
            (f"{comm} commId 0x2 - Init START", "init-started"),
            (f"ncclCommInitRankConfig {comm} commId 0x2 - Init START", "init-started"),
            (f"[Rank 5] ncclCommInitRankConfig {comm} commId 0x2 - Init START", "init-started"),
            (f"ncclCommSplit {comm} parent 0x3 splitCount 1 color 0 key 5- Init START", "init-started"),
            (f"{comm} commId 0x2 - Init COMPLETE", "init-done"),
            (f"ncclCommShrink {comm} parent 0x3 childCount 1 color 0 key 5 - Init COMPLETE", "init-done"),
        ):
            facts = self.facts(info(line))
            self.assertEqual((facts["world_size"], facts["signs"][sign]["ranks"]), (8, [5]), line)

    def test_values(self):
        for line, trait, value in (
            ("NCCL version 2.18.6+cuda12.1\n", "nccl-version", "2.18.6"),
            (info("NCCL version 2.32.3+cuda12.9"), "nccl-version", "2.32.3"),
            (info("Bootstrap : Using eth0:192.0.2.1<0>"), "interface", "eth0"),
            (info("Bootstrap: Using eth0:192.0.2.1<0>"), "interface", "eth0"),
            (info("Using network AWS Libfabric"), "network", "AWS Libfabric"),
            (info("Channel 00/0 : 0[1000] -> 1[2000] via P2P/IPC/read"), "transport", "P2P"),
            (info("Channel 00 : 0[0] -> 1[1] via SHM/direct/direct"), "transport", "SHM"),
            (info("Channel 00 : 0[0] -> 1[1] via SHM/direct"), "transport", "SHM"),
            (info("Channel 00/0 : 0[0] -> 8[0] [send] via NET/IB/1(2)/GDRDMA(PCI)/Shared"), "transport", "NET/GDRDMA"),
            (info("Channel 00/0 : 8[0] -> 0[0] [receive] via NET/Socket/0"), "transport", "NET/Socket"),
        ):
            self.assertEqual(list(self.facts(line)["traits"][trait]), [value], line)
        for end in ("to 1", "to 1."):
            self.assertEqual(list(self.facts(info(f"NCCL_X set by environment {end}"))["settings"]["NCCL_X"]), ["1"])

    def test_a_list_of_cpus(self):
        for cpus, narrow in (("4", True), ("4,68", True), ("4-5", True), ("0-31", False), ("0,2,4", False)):
            line = info(f"ncclTopoGetCpuAffinity: Affinity for GPU 0 is {cpus}. (GPU affinity = 0-95).")
            self.assertEqual("narrow-affinity" in self.facts(line)["signs"], narrow, cpus)


class Settings(AnalyzeTest):
    def test_a_default_value_equals_unset(self):
        for setting in (("NCCL_IB_DISABLE", 0), ("NCCL_NVLS_ENABLE", 2), ("NCCL_BUFFSIZE", 4194304)):
            self.assertNotIn("settings-differ", self.analyze(text=init(0) + init(1, setting) + FAILURE)["ids"])

    def test_a_setting_that_only_some_ranks_announce(self):
        for name in ("NCCL_BUFFSIZE", "NCCL_MAX_NCHANNELS"):
            text = init(0) + init(1, (name, 8)) + init(2)
            self.assert_leads(self.analyze(text=text + FAILURE), "settings-differ", ranks=[1], severity="error")
            self.assert_leads(self.analyze(text=text + CLOSED), "settings-differ", severity="info")

    def test_unset_and_default_outvote_another_value(self):
        text = init(0) + init(1, ("NCCL_SHM_DISABLE", 1)) + init(2, ("NCCL_SHM_DISABLE", 0))
        self.assert_leads(self.analyze(text=text), "settings-differ", ranks=[1])

    def test_a_setting_that_not_every_rank_reads(self):
        text = init(0) + init(1, ("NCCL_IB_QPS_PER_CONNECTION", 4))
        self.assertNotIn("settings-differ", self.analyze(text=text)["ids"])


class Stalls(AnalyzeTest):
    P2P = info("Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM")
    LATE = timeout(0) + timeout(1)
    FIRST = LATE.replace("90", "1").replace("89", "-1")

    def test_a_timeout_sends_nobody_to_the_bios(self):
        for text in (
            self.FIRST,
            self.P2P + self.LATE,
            info("Channel 00/0 : 0[0] -> 1[1] [send] via NET/Socket/0") + self.FIRST,
            self.P2P + info("Channel 00/0 : 1[0] -> 0[0] [send] via NET/IB/0/GDRDMA", 2) + self.FIRST,
        ):
            report = self.analyze(text=text)
            self.assert_leads(report, "nccl-hang", confidence="suspect")
            self.assertIn("ncclprobe watch", report["findings"][0]["settle"])
            self.assertNotRegex(json.dumps(report["findings"]), "BIOS|ACS|p2p-broken")

    def test_a_first_collective_over_p2p_keeps_its_suspects(self):
        report = self.analyze(text=self.P2P + self.FIRST)
        self.assert_leads(report, "p2p-broken", confidence="suspect")
        self.assertNotRegex(json.dumps(report["findings"]), "turn ACS off|IOMMU off")

    def test_an_unknown_warning_on_one_host_is_no_network_hang(self):
        text = info("comm 0x1 rank 0 nranks 2 - Init START") + warn("something new")
        self.assertFalse({"firewall", "socket-interface"} & set(self.analyze(text=text)["ids"]))
