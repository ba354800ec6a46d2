"""Several faults at once, end to end: only faulty parts are proven, none is lost, and a pass says what it covered."""

import random

from .harness import ProbeTest

QUICK = ("--stall-timeout", "1", "-f", "8", "-e", "2M")


def claims(run, suffix="-at-fault"):
    """The parts that the findings with such an id name, as ranks, links or hosts."""
    named = [one for one in run.report["findings"] if one["id"].endswith(suffix)]
    return sorted(str(one["links"] or one["ranks"] or one["hosts"]) for one in named)


def ids(run):
    return [one["id"] for one in run.report["findings"]]


class SeveralFaults(ProbeTest):
    def test_two_bad_links_of_one_gpu_are_both_named(self):
        run = self.simulate("corrupt,link=2-3,stage=collective;corrupt,link=3-4,stage=collective", *QUICK, ranks=6)
        self.assertEqual(claims(run), ["[[2, 3]]", "[[3, 4]]"], run.output)

    def test_a_good_gpu_between_two_faults_is_not_blamed(self):
        run = self.simulate("corrupt,rank=0,stage=collective,min-bytes=512K;corrupt,link=1-2", *QUICK, ranks=4)
        self.assertEqual(claims(run), ["[0]", "[[1, 2]]"], run.output)

    def test_what_fails_without_the_culprit_is_a_second_error(self):
        spec = "corrupt,rank=1,stage=collective,min-bytes=256K;corrupt,proto=ll,stage=collective"
        run = self.simulate(spec, *QUICK, ranks=4)
        self.assertEqual(claims(run), ["[1]"], run.output)
        (rest,) = (one for one in run.report["findings"] if one["id"] == "data-corrupt")
        self.assertIn("NCCL_PROTO=Simple", rest["fix"])
        self.assertNotIn("no-culprit", ids(run))

    def test_two_slow_hosts_of_four_are_both_named(self):
        run = self.simulate("hosts=4;slow,host=1,transport=ib;slow,host=2,transport=ib", *QUICK, ranks=8)
        self.assertEqual((run.code, claims(run, "slower-than-peers")), (1, ["['simhost1']", "['simhost2']"]))

    def test_a_pass_names_the_paths_and_the_speed_that_it_did_not_judge(self):
        run = self.simulate("hosts=4;corrupt,link=1-5", *QUICK, ranks=8)
        self.assertEqual(run.code, 0, run.output)
        self.assertIn("paths between the GPUs of different hosts were tested only where", run.stdout)
        run = self.simulate("hosts=2;slow,link=1-2", *QUICK, ranks=4)
        self.assertIn("the speed of the network was not judged", run.stdout)

    def test_alltoall_reaches_the_paths_that_no_ring_uses(self):
        arguments = (*QUICK, "--collectives", "allreduce,alltoall", "--no-bisect")
        self.assertEqual(self.simulate("hosts=4;corrupt,link=1-5", *arguments, ranks=8).code, 2)
        self.assertNotIn("links-untested", ids(self.simulate("hosts=4", *arguments, ranks=8)))

    def test_random_faults_prove_only_faulty_parts(self):
        for seed in range(4):
            draw = random.Random(seed)
            faults = {}
            for rank in draw.choices(range(6), k=draw.randint(1, 3)):
                link = [rank, (rank + draw.choice((1, 1, 3))) % 6]
                where, part = draw.choice(((f"rank={rank}", [rank]), (f"link={link[0]}-{link[1]}", [link])))
                effect = draw.choice(("corrupt", "error", "crash", "slow"))
                faults[f"{effect},{where},stage=collective,min-bytes={draw.choice(('8', '4K', '1M'))}"] = part
            with self.subTest(faults=list(faults)):
                run = self.simulate(";".join(faults), *QUICK, ranks=6)
                proven = [one for one in run.report["findings"] if one["confidence"] == "proven"]
                for one in proven:
                    if one["id"].endswith(("-at-fault", "-than-peers")):
                        parts = [[link] for link in one["links"]] or [one["ranks"]]
                        self.assertTrue(any(part in faults.values() for part in parts), run.output)
                if any("rank=" in fault for fault in faults):
                    self.assertNotEqual(run.code, 0, run.output)
