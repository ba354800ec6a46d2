"""Failures that users have reported, each on a simulated host whose files the real inventory reads."""

from .harness import ProbeTest
from .machines import lay_out


def finding(run, name):
    return next(one for one in run.report["findings"] if one["id"] == name)


class StoryTest(ProbeTest):
    def tell(self, machine, faults="", *arguments, ranks=4, environment=None, **changes):
        root = lay_out(self.new_folder(), machine, **changes)
        spec = ";".join(filter(None, [f"machine={root}", faults]))
        run = self.simulate(spec, "-e", "64K", *arguments, ranks=ranks, environment=environment)
        self.assertTrue(run.report["simulated"])
        return run


class BrokenPeerCopies(StoryTest):
    def test_the_symptom_is_proven_and_the_iommu_is_likely(self):
        run = self.tell("rtx-a5000-iommu", "hang,transport=p2p")
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assertEqual((run.finding["confidence"], run.finding["cause"]["confidence"]), ("proven", "likely"))
        self.assertIn("IOMMU", run.finding["cause"]["text"])
        for fact in ("vendor", "Example WS-4", "BIOS 1.4", "0000:00:01.1"):
            self.assertIn(fact, run.finding["fix"])

    def test_acs_is_named_if_it_can_be_read_and_cleared_only_then(self):
        for acs, confidence in ((0x1D, "likely"), (None, "suspect"), (0x01, None)):
            with self.subTest(acs=acs):
                host = {"acs": acs, "iommu": "identity", "environment": {"NCCL_P2P_LEVEL": "SYS"}}
                run = self.tell("rtx-a5000-iommu", "corrupt,transport=p2p", "--stages", "p2p", **host)
                self.assertEqual((run.finding["cause"] or {}).get("confidence"), confidence, run.output)

    def test_the_same_host_is_healthy_if_the_copies_pass(self):
        run = self.tell("rtx-a5000-iommu", acs=0x1D)
        self.assert_verdict(run, "healthy", "acs-iommu")


class SlowPeerCopies(StoryTest):
    def test_slow_copies_point_to_the_bios(self):
        run = self.tell("a100-pcie-two-sockets", "slow,transport=p2p")
        self.assert_verdict(run, "degraded", "p2p-slow")
        self.assertIn("BIOS 2.1", run.finding["fix"])

    def test_they_lead_when_init_hangs_too(self):
        faults = "slow,transport=p2p;hang,stage=init,transport=p2p"
        run = self.tell("a100-pcie-two-sockets", faults, "--init-timeout", "3")
        self.assert_verdict(run, "failed", "p2p-slow")

    def test_missing_peer_access_is_expected(self):
        vgpu = {str(gpu): "virtual=2" for gpu in range(4)}
        pairs = {str(gpu): f"bridged-to={0x10 + (gpu ^ 1)}" for gpu in range(4)}
        for nvml, reason in (({}, "between sockets"), (vgpu, "vGPU"), (pairs, "in pairs")):
            with self.subTest(reason):
                run = self.tell("a100-pcie-two-sockets", "no-peer-access", "--stages", "p2p", nvml=nvml)
                self.assert_verdict(run, "healthy")
                self.assertIn(reason, finding(run, "p2p-unavailable")["title"])


class Mig(StoryTest):
    def test_an_old_driver_shows_one_device_whatever_is_asked_for(self):
        run = self.tell("a100-mig", ranks=1, environment={"CUDA_VISIBLE_DEVICES": "0,1,2,3"})
        self.assert_verdict(run, "degraded", "mig")
        self.assertIn("1 device instead of 4", run.finding["title"])
        self.assertIn("before R570", run.output)

    def test_it_leads_when_the_ranks_then_share_that_device(self):
        self.assert_verdict(self.tell("a100-mig"), "failed", "mig")

    def test_whole_gpus_beside_it_are_healthy(self):
        self.assert_verdict(self.tell("a100-mig", environment={"CUDA_VISIBLE_DEVICES": "4,5,6,7"}), "healthy")


class Error35(StoryTest):
    def test_each_reason_has_its_own_verdict(self):
        for changes, status, name in (
            ({}, "failed", "driver-too-old"),
            ({"driver": "535.104.05", "libcuda": None}, "failed", "driver-library-missing"),
            ({"driver": "550.90.07", "libcuda": "535.104.05"}, "failed", "driver-mismatch"),
            ({"files": {}}, "untested", "build-too-new"),  # Outside a container, that toolkit is merely installed.
            ({"libraries": ["usr/lib/libcudart.so.11.4.148"]}, "untested", "build-too-new"),
        ):
            with self.subTest(name):
                run = self.tell("container", ranks=2, **changes)
                self.assert_verdict(run, status, name)
                self.assertNotIn("driver-unusable", run.ids)


class MixedLibraries(StoryTest):
    def test_the_files_are_named_and_mig_is_not_blamed(self):
        environment = {"LD_LIBRARY_PATH": "/opt/cuda-11.8:/opt/cuda-12.1", "CUDA_VISIBLE_DEVICES": "0,1"}
        run = self.tell("mixed-libraries", ranks=2, environment=environment)
        self.assert_verdict(run, "degraded", "mixed-libraries")
        for file in ("/opt/cuda-11.8/libcudnn_cnn_infer.so.8.6.0", "/opt/cuda-12.1/libcudnn.so.8.9.2"):
            self.assertIn(file, " ".join(run.finding["evidence"]))
        self.assertEqual(finding(run, "mig")["severity"], "info")

    def test_an_ordinary_cloud_machine_raises_no_alarm(self):
        environment = {"LD_LIBRARY_PATH": "/usr/local/cuda/lib64", "NCCL_IB_DISABLE": "1"}
        for stages in ("all", "preflight"):
            arguments = ("--share-gpu", "--python", "/venv", "--stages", stages)
            run = self.tell("cloud-vm", "", *arguments, ranks=2, environment=environment)
            self.assert_verdict(run, "healthy")
        self.assertIn("9.19.0.56", [library["version"] for library in run.report["hosts"][0]["libraries"]])

    def test_a_bad_path_names_itself(self):
        for flag in ("--python", "--nccl-lib"):
            run = self.simulate("healthy", flag, "/no/such/file", "--stages", "preflight", ranks=2)
            self.assert_verdict(run, "untested")
            self.assertIn(f"{flag}: '/no/such/file'", run.finding["title"])
