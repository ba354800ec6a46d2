"""The machines that people have. Each is healthy or untested when sound, and is caught when one part is broken."""

import shutil

from .harness import ProbeTest, mpirun
from .machines import describe, lay_out

XID = "4,1,86399000000,-;NVRM: Xid (PCI:0000:11:00): 149, NETIR {} XC0 i0 Link 03"


class MachineTest(ProbeTest):
    def probe(self, machine, faults="", *arguments, gpus=None, hosts=({},), **changes):
        """Each of `hosts` holds that host's own changes."""
        root = self.new_folder()
        for number, own in enumerate(hosts):
            lay_out(root / f"simhost{number}" if number else root, machine, **changes | own)
        ranks = len(hosts) * (gpus or sum(describe(machine)["sockets"]))
        spec = ";".join(filter(None, [f"hosts={len(hosts)};machine={root}", faults]))
        flags = ["--simulate", spec, "--out", "out", "-b", "64K", "-e", "64K", *arguments]
        return self.start(mpirun(ranks, flags)).finish()

    def drained(self, run):
        hosts = [host["name"] for host in run.report["hosts"]]
        report = run.folder / "out" / "report.json"
        return [host for host in hosts if self.ncclprobe("summary", "drain-reason", "--host", host, report).stdout]

    def assert_sound(self, run, status="healthy", finding=None):
        self.assert_verdict(run, status, finding)
        self.assertEqual(self.drained(run), [], run.output)

    def assert_caught(self, run, status, finding, host="simhost0"):
        self.assert_verdict(run, status, finding)
        self.assertEqual(run.finding["hosts"], [host], run.output)


class NvSwitchServer(MachineTest):
    def test_sound_with_its_storage_ports_unplugged(self):
        run = self.probe("dgx-h100", "", "--expect-gpus", "8", "--expect-rdma-ports", "10")
        self.assert_sound(run)
        self.assertIn("12 RDMA ports went untested", run.stdout)

    def test_one_rank_does_not_pass_for_eight_gpus(self):
        run = self.probe("dgx-h100", "", "--expect-gpus", "8", gpus=1, hosts=({}, {}))
        self.assert_sound(run, "untested", "gpus-untested")
        self.assertIn("GPUs 1-7", run.finding["title"])

    def test_a_dead_rail_on_one_of_two_hosts(self):
        dead = {"ports_down": ["mlx5_1", "mlx5_7", "mlx5_4"]}
        run = self.probe("dgx-h100", gpus=1, hosts=({}, dead))
        self.assert_caught(run, "degraded", "ib-link", "simhost1")
        self.assertIn("mlx5_4:1 is DOWN", run.finding["evidence"][0])
        alone = self.probe("dgx-h100", "", "--expect-rdma-ports", "10", gpus=2, **dead)
        self.assert_caught(alone, "degraded", "rdma-ports-missing")

    def test_dead_nvlinks(self):
        run = self.probe("dgx-h100", gpus=2, nvml={"1": "links-down=4"})
        self.assert_caught(run, "degraded", "gpu-hardware")
        self.assertEqual(run.finding["ranks"], [1])

    def test_a_gpu_that_left_the_bus_drains_it(self):
        run = self.probe("dgx-h100", "", "--expect-gpus", "8", gpus=2, sockets=[4, 3], ports={})
        self.assert_caught(run, "failed", "gpus-missing")
        self.assertEqual(self.drained(run), ["simhost0"])


class BridgedServer(MachineTest):
    def test_sound(self):
        self.assert_sound(self.probe("a100-bridged"))

    def test_a_dead_bridge(self):
        run = self.probe("a100-bridged", nvml={"0": "bridged-to=0x11", "1": "bridged-to=0x10"})
        self.assert_caught(run, "degraded", "nvlink-missing")
        self.assertEqual(run.finding["ranks"], [2, 3])


class TwoGb200Racks(MachineTest):
    def racks(self, **last):
        other = {"each_gpu": "cluster=2;" + describe("gb200-tray")["each_gpu"]}
        return self.probe("gb200-tray", gpus=1, hosts=({}, {}, other, other | last))

    def test_sound(self):
        run = self.racks(kmsg=XID.format("Nonfatal"))
        self.assert_sound(run)
        domains = [host["gpus"][0]["nvlink_domain"] for host in run.report["hosts"]]
        self.assertTrue(domains[0] == domains[1] != domains[2] == domains[3], domains)

    def test_a_fatal_nvlink_error(self):
        run = self.racks(kmsg=XID.replace(":11:", ":10:").format("Fatal"))
        self.assert_caught(run, "degraded", "gpu-hardware", "simhost3")


class Aws(MachineTest):
    def test_sound(self):
        self.assert_sound(self.probe("aws-p4d", gpus=2, hosts=({}, {})))

    def test_a_missing_adapter(self):
        ports = dict(list(describe("aws-p4d")["ports"].items())[1:])
        run = self.probe("aws-p4d", gpus=1, hosts=({}, {"ports": ports}))
        self.assert_caught(run, "degraded", "ib-link", "simhost1")
        self.assertIn("EFA", run.finding["evidence"][0])


class Azure(MachineTest):
    def test_sound(self):
        self.assert_sound(self.probe("azure-ndv5", gpus=2, hosts=({}, {})))
        self.assert_sound(self.probe("azure-ncv4"))

    def test_a_port_at_half_its_rate(self):
        ports = describe("azure-ndv5")["ports"] | {"mlx5_ib3": "InfiniBand 200"}
        run = self.probe("azure-ndv5", gpus=1, hosts=({"ports": ports}, {}))
        self.assert_caught(run, "degraded", "ib-link")
        self.assertIn("mlx5_ib3:1 runs at 200 Gb/s", run.finding["evidence"][0])


class Desktop(MachineTest):
    def test_sound(self):
        run = self.probe("geforce-desktop", "no-peer-access")
        self.assert_sound(run)
        self.assertIn("gpu-service", run.ids)

    def test_a_job_beside_the_desktop_is_left_alone(self):
        self.assert_sound(self.probe("geforce-desktop", nvml={"0": "processes=2"}), "untested", "gpu-busy")

    def test_peer_access_that_does_not_work(self):
        run = self.probe("geforce-desktop", "corrupt,transport=p2p", "--stages", "p2p")
        self.assert_caught(run, "failed", "p2p-broken")


class Mps(MachineTest):
    def test_sound(self):
        self.assert_sound(self.probe("mps-node"))

    def test_a_client_is_a_job(self):
        self.assert_sound(self.probe("mps-node", nvml={"2": "mps-clients=1"}), "untested", "gpu-busy")

    def test_memory_errors(self):
        run = self.probe("mps-node", gpus=2, nvml=describe("mps-node")["nvml"] | {"1": "bridged-to=0x10;ecc-errors=3"})
        self.assert_caught(run, "degraded", "gpu-hardware")


class ContainerWithoutNccl(MachineTest):
    def without_nccl(self, faults=""):
        return self.probe("container-without-nccl", faults, "--nccl-lib", "/no/libnccl.so.2")

    def test_sound(self):
        run = self.without_nccl()
        self.assert_sound(run, "untested", "nccl-missing")

    def test_wrong_copies_over_a_bridge(self):
        run = self.without_nccl("corrupt,stage=p2p,link=0-1")
        self.assert_caught(run, "failed", "p2p-broken")
        self.assertNotIn("BIOS", run.finding["fix"])


class JustBooted(MachineTest):
    def test_sound(self):
        run = self.probe("booting-node", "", "--expect-gpus", "8", gpus=2)
        self.assert_sound(run, "untested", "still-starting")
        self.assertEqual(run.ids.count("gpus-missing") + run.ids.count("fabric-manager"), 0)

    def test_before_the_driver_is_loaded(self):
        root = lay_out(self.new_folder(), "booting-node", libcuda=None, nvswitches=0)
        shutil.rmtree(root / "sys/module")
        self.assert_sound(self.simulate(f"machine={root}", "--expect-gpus", "8", ranks=2), "untested", "still-starting")

    def test_the_same_signs_an_hour_later(self):
        self.assert_caught(self.probe("booting-node", gpus=2, uptime=3600), "failed", "fabric-manager")

    def test_a_lost_gpu_is_no_part_of_starting(self):
        self.assert_caught(self.probe("booting-node", gpus=2, nvml={"5": "lost=1"}), "failed", "gpu-hardware")
