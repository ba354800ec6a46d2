"""`explain` gives each cause commands that can be pasted. None of them is run here."""

import re
import subprocess

from .harness import ROOT, ProbeTest


class Explain(ProbeTest):
    def steps(self):
        """Maps each id to its steps, as (heading, description, command)."""
        ids = [line.split()[0] for line in self.ncclprobe("explain").stdout.splitlines()]
        parts = re.split(r"^([a-z0-9-]+): ", self.ncclprobe("explain", *ids).stdout, flags=re.M)
        self.assertEqual(parts[1::2], ids)
        return {
            name: [
                (heading, " ".join(description.split()), command)
                for heading, body in re.findall(r"^(Check|Repair)\n((?:  .*\n)+)", text, re.M)
                for description, command in re.findall(r"^  - (.*\n(?:    \S.*\n)*)      (\S.*)$", body, re.M)
            ]
            for name, text in zip(ids, parts[2::2], strict=True)
        }

    def commands(self):
        return sorted({command for steps in self.steps().values() for _, _, command in steps})

    def test_the_docs_are_the_programs_own_page(self):
        page = (ROOT / "docs" / "causes.md").read_text()
        self.assertEqual(self.ncclprobe("explain", "--markdown").stdout, page)
        self.assertEqual(sorted(set(re.findall(r"^  `(.*)`$", page, re.M))), self.commands())

    def test_every_cause_has_a_check(self):
        unchecked = [name for name, steps in self.steps().items() if "Check" not in [step[0] for step in steps]]
        self.assertEqual(unchecked, [])

    def test_every_command_parses(self):
        for command in self.commands():
            run = subprocess.run(["bash", "-n", "-c", command], capture_output=True, text=True, check=False)
            self.assertEqual((run.returncode, run.stderr), (0, ""), command)

    def test_every_flag_of_ncclprobe_is_in_its_help(self):
        calls = re.findall(r"\bncclprobe\b(?:\)\")?( [a-z]+)?([^|;)\n]*)", "\n".join(self.commands()))
        self.assertGreater(len(calls), 30)
        helps = {name: self.ncclprobe(*name.split(), "--help") for name in {name for name, _ in calls}}
        for name, arguments in calls:
            self.assertRegex(helps[name].stdout, rf"Usage: .*ncclprobe{name} ")
            known = re.findall(r"(?:^  |, )(--?[a-z][\w-]*)", helps[name].stdout, re.M)
            for flag in re.findall(r" (--?[a-z][\w-]*)", arguments.split(" -- ")[0]):
                self.assertIn(flag, known, f"ncclprobe{name}{arguments}")

    def test_a_command_that_needs_root_or_harms_jobs_says_so(self):
        harmful = re.compile(r"\breboot\b|nvidia-smi -r|-mig 0|setpci|systemctl stop|^kill PID|ip link set|update-grub")
        steps = {step for steps in self.steps().values() for step in steps}
        self.assertTrue(any(harmful.search(command) for _, _, command in steps))
        for heading, description, command in steps:
            self.assertEqual("Needs root." in description, "sudo" in command, command)
            if harmful.search(command):
                self.assertEqual(heading, "Repair", command)
                self.assertIn("Careful: ", description, command)

    def test_acs_is_checked_before_it_is_turned_off(self):
        self.assertRegex(self.ncclprobe("explain", "p2p-broken").stdout, r"(?s)Check\n.*ACSCtl.*Repair\n.*setpci")

    def test_an_unknown_id_is_refused_with_similar_ones(self):
        run = self.ncclprobe("explain", "p2p-borken")
        self.assertEqual(run.code, 3)
        self.assertRegex(run.stderr, r"'p2p-borken' \(similar: .*p2p-broken")
        self.assertNotIn("similar", self.ncclprobe("explain", "zebra").stderr)
