"""One program under real launchers: torchrun, PyTorch's store, Open MPI and MPICH. The GPUs are simulated."""

import shlex
import socket

from .harness import PROBE, ProbeTest, mpirun, wait_for
from .namespaces import Cluster, require_namespaces
from .tools import OPEN_MPI_5, tool

LOST_P2P = "hang,transport=p2p"
CASES = (("healthy", "healthy"), (LOST_P2P, "failed"))


def probe(spec, *flags):
    return [PROBE, "--simulate", spec, "--out", "out", "--stall-timeout", "1", "-e", "4K", *flags]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Torchrun(ProbeTest):
    def test_one_node_ends_with_the_verdict(self):
        torchrun = [tool("torchrun"), "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        run = self.start([*torchrun, "--nproc-per-node=4", "--no-python", *probe(LOST_P2P)]).finish()
        self.assertEqual((run.code, run.report["status"], len(run.report["ranks"])), (1, "failed", 4), run.output)
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})
        last_words = run.stderr[run.stderr.index("Root Cause") :]
        self.assertRegex(last_words, r"(?s)exitcode  : 2 .*FAILED \(.*NCCL_P2P_DISABLE=1.*report\.html")

        words = shlex.split(run.report["reproducer"]["command"])
        self.assertEqual(words[:2], ["torchrun", "--standalone"])
        again = self.start([*torchrun, *words[2:], "--out", "out"]).finish()
        self.assertEqual(again.report["status"], "failed", again.output)

    def on_two_nodes(self, flags_of_node, command):
        require_namespaces()
        folder = self.new_folder()
        cluster = Cluster(self.addCleanup, folder, hosts=2)
        runs = []
        for node, host in enumerate(cluster.hosts):
            flags = ["--nnodes=2", "--nproc-per-node=2", f"--local-addr={cluster.address(host)}"]
            flags += flags_of_node(node, cluster.address("n1"))
            runs.append(
                self.start([*cluster.inside(host), tool("torchrun"), *flags, "--no-python", *command], {}, folder)
            )
        return [run.finish() for run in runs]

    def assert_on_both(self, runs, status):
        self.assertEqual([rank["host"] for rank in runs[0].report["ranks"]], ["n1", "n1", "n2", "n2"], runs[0].output)
        self.assertEqual(runs[0].report["status"], status, runs[0].output)
        for run in runs:
            self.assertEqual(run.code != 0, status != "healthy", run.output)
            self.assertEqual(run.stdout.count(status.upper() + " ("), 1, run.output)

    def test_two_nodes_static(self):
        def static(node, master):
            return [f"--node-rank={node}", f"--master-addr={master}"]

        for spec, status in CASES:
            self.assert_on_both(self.on_two_nodes(static, probe(spec, "--no-bisect")), status)

    def test_two_nodes_c10d(self):
        def c10d(node, master):
            return ["--rdzv-backend=c10d", f"--rdzv-endpoint={master}:29400", f"--rdzv-conf=is_host={int(node == 0)}"]

        for spec, status in CASES:
            runs = self.on_two_nodes(c10d, probe(spec, "--no-bisect", "--duration", "2"))
            self.assert_on_both(runs, status)
            if status == "healthy":
                self.assertGreaterEqual(runs[0].report["burn_in"]["seconds"], 2)

    def test_a_store_that_no_variable_announces_as_under_ray_train(self):
        port = free_port()
        serve = f"import time, torch.distributed as d; s = d.TCPStore('127.0.0.1', {port}, None, True); print('up')"
        store = self.start([tool("python"), "-uc", serve + "; time.sleep(300)"])
        store.await_output("up")
        for spec, status in CASES:  # The second run finds the first one's address in the store.
            folder = self.new_folder()
            job = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
            ranks = [job | {"RANK": str(rank), "NODE_RANK": str(rank), "LOCAL_RANK": "0"} for rank in (1, 0)]
            for run in [self.start(probe(spec, "--no-bisect"), rank, folder) for rank in ranks]:
                self.assert_verdict(run.finish(), status)
        self.assertIsNone(store.process.poll())


class Mpi(ProbeTest):
    def test_each_mpi_runs_the_same_program(self):
        open_mpi_5 = {"PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe", "PRTE_MCA_plm_ssh_agent": "false"}
        for launcher, environment, library in (
            (
                [tool("mpiexec.hydra"), "-iface", "lo"],
                {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"},
                "libmpi.so.12",
            ),
            ([tool("mpirun", OPEN_MPI_5)], open_mpi_5, str(OPEN_MPI_5.resolve())),
        ):
            for spec, status in CASES:
                with self.subTest(launcher=launcher[0], spec=spec):
                    # A wrapper hides rank 3's relay, so that its messages go through MPI itself.
                    wrapped = ["sh", "-c", '"$@"; exit $?', "sh", *probe(spec, "--no-bisect")]
                    run = self.start([*launcher, "-np", "3", *wrapped[4:], ":", "-np", "1", *wrapped], environment)
                    wait_for(lambda run=run, library=library: library in self.maps_of(run), f"{library} in rank 0")
                    self.assert_verdict(run.finish(), status)
                    self.assertEqual(len(run.report["ranks"]), 4)

    def maps_of(self, run):
        try:
            with open(f"/proc/{run.supervisor(0).pid}/maps") as maps:
                return maps.read()
        except (AttributeError, OSError):
            return ""

    def test_a_process_can_stand_for_a_host(self):
        run = self.start(mpirun(2, probe("healthy", "-g", "3")[1:])).finish()
        self.assert_verdict(run, "healthy")
        self.assertEqual(len(run.report["ranks"]), 6)

    def test_the_program_does_not_link_mpi(self):
        self.assertNotIn("libmpi", self.start(["ldd", PROBE]).finish().stdout)
