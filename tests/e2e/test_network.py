"""Four hosts in network namespaces, under a real mpirun."""

import os
import re
import shutil
import signal
import subprocess
import tempfile

from .harness import BUILD, PROBE, ProbeTest, mpi_kind, wait_for
from .namespaces import Cluster, require_namespaces

NEW_CONNECTIONS = "tcp flags & (syn|ack) == syn tcp dport 32768-60999"


class FourHosts(ProbeTest):
    def cluster(self, **options):
        require_namespaces()
        if mpi_kind() != "openmpi4":
            self.skipTest("the launch line is Open MPI 4's")
        return Cluster(self.addCleanup, self.enterContext(tempfile.TemporaryDirectory()), **options)

    def start_on(self, cluster, spec="healthy", *arguments):
        probe = [PROBE, "--simulate", spec, "--out", "out", "--stall-timeout", "2", "--init-timeout", "4", *arguments]
        return self.start(cluster.mpirun(2, probe))

    def test_healthy(self):
        run = self.start_on(self.cluster()).finish()
        self.assert_verdict(run, "healthy")
        self.assertEqual((run.report["network"]["paths_tested"], run.report["network"]["blocked"]), (12, []))
        self.assertIn("out/report.html\n            (on n1)", run.stdout)

    def test_a_firewall_between_two_hosts_is_named(self):
        cluster = self.cluster()
        cluster.drop("n2", f"ip saddr {cluster.address('n3')} {NEW_CONNECTIONS}")
        cluster.drop("n3", f"ip saddr {cluster.address('n2')} {NEW_CONNECTIONS}")
        run = self.start_on(cluster).finish()
        self.assert_verdict(run, "failed", "firewall")
        self.assertEqual(run.finding["hosts"], ["n2", "n3"])

    def test_a_dead_worker_hides_only_the_paths_of_its_own_host(self):
        cluster = self.cluster()
        cluster.drop("n2", f"ip saddr {cluster.address('n3')} {NEW_CONNECTIONS}")
        run = self.start_on(cluster, "healthy", "--stages", "preflight")

        def listening_workers():
            sockets = subprocess.check_output([*cluster.inside("n4"), "ss", "-ltnp"], text=True)
            return {int(pid) for pid in re.findall(r"pid=(\d+)", sockets)} & {one.pid for one in run.workers(6)}

        os.kill(wait_for(listening_workers, "a listener on n4").pop(), signal.SIGKILL)
        self.assert_verdict(run.finish(), "degraded", "firewall")
        self.assertEqual((run.finding["hosts"], run.report["network"]["untested"]), (["n2", "n3"], ["n4"]))
        self.assertIn("not tested to or from n4", run.stdout)

    def test_an_interface_without_a_carrier_counts_only_before_nccl_2_28(self):
        dead = ["link add ib0 type veth peer name unplugged", "addr add 10.78.0.1/24 dev ib0", "link set ib0 up"]
        cluster = self.cluster(before_eth0=dead)
        newer = shutil.copy(BUILD / "simulator/libnccl.so.2", self.new_folder() / "libnccl.so.2.28.9")
        self.assert_verdict(self.start_on(cluster, "healthy", "--nccl-lib", newer).finish(), "healthy")
        run = self.start_on(cluster, "healthy", "--stages", "preflight").finish()
        self.assert_verdict(run, "degraded", "socket-interface")
        self.assertIn("ib0 (10.78.0.1), which is down or has no carrier", run.finding["title"])

    def test_an_interface_with_the_same_address_everywhere_gets_a_working_one(self):
        bridge = ["link add br-1f2e type veth peer name inner", "addr add 172.18.0.1/16 dev br-1f2e"]
        run = self.start_on(self.cluster(before_eth0=[*bridge, "link set br-1f2e up", "link set inner up"])).finish()
        self.assert_verdict(run, "failed", "socket-interface")
        self.assertIn("br-1f2e", run.finding["title"])
        self.assert_workaround(run, {"NCCL_SOCKET_IFNAME": "=eth0"})

    def test_a_network_cut_in_mid_run_blames_nobody(self):
        cluster = self.cluster()
        run = self.start_on(cluster, "hang,stage=collective")
        run.await_output("\ninit ")
        cluster.drop("n3", f"ip saddr {cluster.address('n1')}")
        run.finish()
        self.assertEqual(
            (run.report["status"], run.finding["id"], run.finding["hosts"]), ("untested", "contact-lost", [])
        )


class OneHost(ProbeTest):
    def test_an_interface_name_that_matches_nothing(self):
        run = self.simulate("healthy", per_rank={1: {"NCCL_SOCKET_IFNAME": "ib9"}})
        self.assert_verdict(run, "failed", "socket-interface")
        self.assertEqual(run.finding["ranks"], [1])
