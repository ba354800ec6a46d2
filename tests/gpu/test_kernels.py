from e2e.harness import BUILD, ProbeTest


class Kernels(ProbeTest):
    def test_the_kernels_agree_with_the_host(self):
        run = self.start([BUILD / "tests" / "gpu" / "kernels_test"]).finish()
        self.assertEqual(run.code, 0, run.output)
