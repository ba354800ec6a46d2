"""Real NCCL and a real GPU, over make-believe RDMA cards."""

from e2e.soft_hosts import cards_of, fabric_of, needs_root, on_soft_hosts

from .rig import NCCL, ONE_GPU, GpuTest

# The stand-in waits for the whole GPU after it copies to its memory, so NCCL must not run with these.
GPU_DIRECT = {"SOFT_VERBS_DMABUF": "1", "NCCL_NET_GDR_LEVEL": "SYS"}


@needs_root
class Fabric(GpuTest):
    def over_cards(self, fault, *arguments, environment=None, **options):
        flags = ["--share-gpu", "--nccl-lib", NCCL, "-e", "4M", *arguments]
        variables = ONE_GPU | {"FABRIC_FAULT": fault} | (environment or {})
        return self.show(self.start(on_soft_hosts(flags, **options), variables).finish(200))

    def test_a_dead_card_is_named_and_left_out(self):
        run = self.over_cards("drop,host=2,nic=1", cards=4)
        self.assert_verdict(run, "failed", "nic-broken")
        self.assertEqual(cards_of(run.finding), [("node2", "mlx5_1")])
        self.assert_workaround(run, {})
        self.assertEqual(run.report["workaround"]["per_host"], {"node2": {"NCCL_IB_HCA": "^=mlx5_1"}})
        self.assertEqual(run.report["search"]["remainders"][0]["trial"]["ranks"], [0, 1, 3])
        self.assertIn("Run now   leave node2 out: mpirun -np 3 -H node0:1,node1:1,node3:1 ...", run.stdout)
        self.assertIn("Or        on node2: export NCCL_IB_HCA='^=mlx5_1'", run.stdout)

    def test_gpu_memory_is_verified_and_a_card_that_cannot_use_it_is_named(self):
        run = self.over_cards(
            "corrupt,gpu,host=1;protect,gpu,host=2", "--stages", "p2p,fabric", environment=GPU_DIRECT, cards=1
        )
        self.assert_verdict(run, "failed", "gpudirect-broken")
        self.assertEqual([card["gpu_memory"] for card in fabric_of(run)["cards"]], [True, False, False, True])
        self.assertEqual([card["outcome"] for card in fabric_of(run)["cards"]], ["pass"] * 4)

    def test_without_cards_nccl_covers_every_pair_of_hosts(self):
        run = self.over_cards("", cards=0)
        self.assert_verdict(run, "healthy")
        self.assertEqual(run.report["stages"]["fabric"], "not-applicable")
        self.assertEqual(fabric_of(run)["host_pairs_by_nccl"], 6)
