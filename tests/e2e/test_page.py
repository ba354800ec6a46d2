"""Every kind of report.html in a real browser, wide and narrow."""

import gzip
import json
import re

from .browser import Browser
from .harness import DATA, ProbeTest
from .reports import SAMPLE, grown, sample
from .test_bisect import P2P_HANGS, launcher
from .test_report import HOSTILE

RELEASED = DATA / "released" / "0.1.0"
QUICK = ("-f", "8", "-e", "4M", "--stall-timeout", "30")

# What is wrong with the layout, in words.
FLAWS = """(() => {
    const flaws = [], page = document.documentElement, size = one => parseFloat(getComputedStyle(one).fontSize);
    const withText = [...document.body.querySelectorAll('*')].filter(one => one.checkVisibility() &&
        [...one.childNodes].some(node => node.nodeType == Node.TEXT_NODE && node.data.trim()));
    if (page.scrollWidth > page.clientWidth) flaws.push('the page scrolls sideways');
    for (const one of withText) {
        if (!one.closest('.scroll') && one.getBoundingClientRect().right > page.clientWidth)
            flaws.push('cut off: ' + one.textContent);
    }
    const action = document.querySelector('.lead > td'), headline = document.querySelector('h1');
    if (!action && !headline.textContent.startsWith('HEALTHY')) flaws.push('no action');
    if (action) {
        const least = Math.min(...[action, ...action.querySelectorAll('.command')].map(size));
        if (size(headline) <= size(action)) flaws.push('the headline is not the largest');
        for (const one of withText) {
            if (one != headline && !action.contains(one) && !one.closest('svg') && size(one) >= least)
                flaws.push('as large as the action: ' + one.textContent);
        }
    }
    for (const label of document.querySelectorAll('.verdict th')) {
        const text = new Range();
        text.selectNodeContents(label);
        if (text.getClientRects().length > 1) flaws.push('a broken label: ' + label.textContent);
    }
    for (const section of document.querySelectorAll('section')) {
        if (!section.querySelector('td, pre, svg, details, .chips, .squares, p:not(.note), h1'))
            flaws.push('an empty section: ' + section.id);
    }
    for (const one of document.querySelectorAll('script, img, [src], [href]')) {
        if (!document.querySelector(one.getAttribute('href')?.match(/^#\\w+$/) ?? 'nothing')) flaws.push(one.outerHTML);
    }
    return flaws;
})()"""


def released(name):
    return json.loads(gzip.decompress((RELEASED / "reports" / f"{name}.json.gz").read_bytes()))


class Pages(ProbeTest):
    browser: Browser

    @classmethod
    def setUpClass(cls):
        cls.browser = Browser()
        cls.addClassCleanup(cls.browser.__exit__)

    def show(self, run):
        """Checks the run's page at both widths, leaves it open, and gives the ids of its sections."""
        for width in (420, 1200):
            self.browser.open(run.folder / "out" / "report.html", width)
            self.assertEqual(self.browser.run(FLAWS), [], f"at {width} px\n{run.output}")
        self.assertLess(self.browser.run("document.documentElement.scrollHeight"), 6000)
        return self.browser.run("[...document.querySelectorAll('section')].map(one => one.id)")

    def show_saved(self, source, *flags):
        if isinstance(source, dict):
            text, source = json.dumps(source, sort_keys=True), self.new_folder() / "report.json"
            source.write_text(text)
        return self.show(self.ncclprobe("analyze", source, "--out", "out", *flags))

    def texts(self, selector):
        return self.browser.run(f"[...document.querySelectorAll({json.dumps(selector)})].map(one => one.textContent)")

    def test_healthy(self):
        sections = self.show(self.simulate("hosts=3", *QUICK, ranks=6))
        self.assertEqual(sections, ["verdict", "speed", "hosts", "topology", "p2p", "bandwidth", "system", "logs"])
        self.assertEqual(self.texts(".bad"), [])
        self.assertEqual(self.texts("h2 small"), ["SIMULATED"] * (len(sections) - 1))

    def test_lost_writes_at_the_first_size(self):
        sections = self.show_saved(released("p2p-hang"))
        self.assertEqual(sections, ["verdict", "parts", "topology", "p2p", "trials", "progress", "system", "stacks"])
        self.assertEqual(self.texts(".lead th, .lead pre"), ["Run now", "export NCCL_P2P_DISABLE=1"])
        self.assertEqual(self.texts(".tally td:nth-child(2)"), ["✕ failed 2 of 2", "✓ passed 2 of 2"])
        self.assertFalse(self.browser.run("document.querySelector('#stacks pre').checkVisibility()"))
        self.browser.click("#stacks summary")
        self.assertTrue(self.browser.run("document.querySelector('#stacks pre').checkVisibility()"))

    def test_a_bad_host_is_in_every_group_that_failed(self):
        self.show_saved(released("bad-host"))
        self.assertEqual(self.texts(".groups th.bad"), ["✕ simhost2"])
        failed = [count for count in self.texts(".groups tfoot tr:last-child td") if count != "0"]
        self.assertGreater(len(failed), 1)
        self.assertEqual(len(self.texts(".groups th.bad ~ td.bad")), len(failed))

    def test_a_bad_gpu(self):
        run = self.simulate("corrupt,rank=3,stage=collective", *QUICK)
        self.show(run)
        self.assertIn(run.report["ranks"][3]["gpu_uuid"], self.texts("#parts td"))
        self.assertEqual(self.texts(".groups th.bad"), ["✕ rank 3"])

    def test_a_bad_link_gets_one_fix(self):
        self.show(self.simulate("corrupt,link=2-3", *QUICK))
        self.assertEqual(self.texts(".verdict > table > * > tr > th, .verdict td > table th").count("Fix"), 1)
        lines = self.texts(".verdict li")
        self.assertEqual(len(lines), len(set(lines)))

    def test_slow_parts_are_drawn_beside_their_peers(self):
        widths = "[...document.querySelector('.bars').querySelectorAll('i')].map(one => one.offsetWidth)"
        self.show(self.simulate("hosts=4;slow,host=1,transport=ib", *QUICK))
        self.assertEqual({"simhost1" in label for label in self.texts(".bars .bad td:first-child")}, {True})
        bars = self.browser.run(widths)
        self.assertLess(5 * bars[0], bars[-1])
        self.show_saved(released("degraded"))
        self.assertEqual(self.texts(".bars .bad td:first-child"), ["✕ rank 0 → 1"])

    def test_a_rare_fault_is_a_tally(self):
        report = released("p2p-hang")
        cured = next(trial for trial in report["trials"] if trial["outcome"] == "pass")
        report["trials"] += [cured] * 100 + [cured | {"settings": {}}] * 148
        self.show_saved(report)
        self.assertEqual(self.texts(".tally td:nth-child(2)"), ["✕ failed 2 of 150", "✓ passed 102 of 102"])

    def test_the_partners_of_a_dead_card_are_not_marked(self):
        self.show_saved(DATA / "attach" / "card-large")
        self.assertEqual(self.texts("#topology .bad"), ["✕ node2: mlx5_1"])
        self.show(self.simulate("hosts=4;cards=2;corrupt,host=2,nic=1", *QUICK))
        self.assertEqual(self.texts("#topology .bad"), ["✕ simhost2: mlx5_1"])

    def test_the_other_commands(self):
        self.assertIn("trials", self.show_saved(released("replay")))
        self.assertEqual(self.show_saved(released("untested")), ["verdict", "p2p", "system"])
        self.assertEqual(self.show_saved(released("watch-absent")), ["verdict"])
        self.assertIn("logs", self.show_saved(DATA / "cases" / "captured" / "torch-wrong-op"))
        self.assertIn("ranks", self.show_saved(RELEASED / "watch-hang"))
        self.assertIn("ncclprobe replay evidence/script.json", self.texts(".command"))

    def test_bisect(self):
        flags = ["--out", "out", "--stall-timeout", "1", "--", *launcher()]
        sections = self.show(self.ncclprobe("bisect", *flags, environment=P2P_HANGS))
        self.assertLess(sections.index("stacks"), sections.index("system"))
        self.assertEqual(self.texts(".cure code"), ["NCCL_P2P_DISABLE=1"])

    def test_redacted(self):
        self.show_saved(released("bad-host"), "--redact")
        self.assertEqual(self.texts(".groups th.bad"), ["✕ host-3"])

    def test_a_large_job_fits_and_prints(self):
        self.show_saved(SAMPLE)
        self.show_saved(grown(sample(), 512))
        self.assertEqual((len(self.texts(".squares span")), self.texts(".squares .bad")), (512, ["✕"]))
        self.assertIn(len(re.findall(rb"/Type /Page\b", self.browser.pdf())), range(2, 10))

    def test_hostile_host_names_stay_text(self):
        name = json.dumps(HOSTILE + "w" * 200)[1:-1]
        self.show_saved(json.loads(json.dumps(released("bad-host")).replace("simhost2", name)))
        self.assertIn("<script>alert(1)</script>", self.texts("#topology .bad")[0])
