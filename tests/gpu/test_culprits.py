from .rig import FAULTS, LOST_WRITES, GpuTest


class Culprits(GpuTest):
    def test_a_gpu_is_proven_by_nccl_alone_and_the_rest_is_run(self):
        arguments = ("--stages", "init,collective", "-e", "64K", "--stall-timeout", "1", "--budget", "50")
        run = self.probe(*arguments, environment=FAULTS, per_rank={2: LOST_WRITES})
        (blamed,) = (one for one in run.report["findings"] if one["id"] == "gpu-at-fault")
        self.assertEqual((blamed["ranks"], blamed["confidence"]), ([2], "proven"))
        search = run.report["search"]
        self.assertEqual(search["culprits"][0]["partners"], 3)
        rest = search["remainders"][0]["trial"]
        self.assertEqual((rest["ranks"], rest["outcome"]), ([0, 1, 3], "pass"))
