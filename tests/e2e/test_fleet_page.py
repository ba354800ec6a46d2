"""The page of `fleet`, and the table of hosts in a run's own page, in a real browser."""

from .browser import Browser
from .fleets import FleetTest

HOSTS = "[...document.querySelectorAll('.fleet > tbody > tr:not([hidden]) > th')].map(cell => cell.textContent)"
MARKUP = "<img src=x onerror=\"document.title='run'\"></table><script>document.title='run'</script>'"


class FleetPage(FleetTest):
    def setUp(self):
        self.browser = self.enterContext(Browser())

    def show(self, *reports, width=1200):
        run = self.ncclprobe("fleet", self.folder_of(*reports), "--out", "fleet.html")
        self.browser.open(run.folder / "fleet.html", width)

    def sorted_by(self, column):
        self.browser.click(f".fleet > thead th:nth-child({column}) button")
        return self.browser.run(HOSTS)

    def test_a_click_sorts_and_the_filter_narrows(self):
        shares = {"gpu10": 1.04, "gpu9": 0.8, "gpu2": 0.97, "gpu1": 1.0}
        self.show(*(self.healthy(host, copies=share) for host, share in shares.items()), self.untested("gpu3"))
        self.assertEqual(self.browser.run(HOSTS), ["gpu9", "gpu3", "gpu1", "gpu2", "gpu10"])
        self.assertEqual(self.sorted_by(1), ["gpu1", "gpu2", "gpu3", "gpu9", "gpu10"])
        self.assertEqual(self.sorted_by(3), ["gpu9", "gpu2", "gpu1", "gpu10", "gpu3"])
        self.assertEqual(self.sorted_by(3), ["gpu10", "gpu1", "gpu2", "gpu9", "gpu3"])
        self.browser.click("#filter")
        self.browser.call("Input.insertText", text="degraded")
        self.assertEqual(self.browser.run(HOSTS), ["gpu9"])
        self.browser.click(".heat a:nth-child(2)")
        self.assertEqual(self.browser.run("document.querySelector('tr:target:not([hidden]) th').textContent"), "gpu2")

    def test_names_stay_text_and_the_history_opens_on_a_phone(self):
        self.show(self.failed(MARKUP, hours_ago=5), self.healthy(MARKUP), width=420)
        self.assertEqual(self.browser.run(HOSTS), [MARKUP])
        self.assertEqual(self.browser.run("[document.images.length, document.scripts.length]"), [0, 1])
        self.browser.click(".fleet summary")
        self.assertRegex(self.browser.run("document.querySelector('.past').innerText"), "(?s)healthy.*FAILED, blamed")
        self.assertLessEqual(self.browser.run("document.documentElement.scrollWidth"), 420)

    def test_a_run_over_several_hosts_has_the_table_and_redaction_reaches_it(self):
        run = self.ncclprobe("--simulate", "hosts=4;corrupt,host=2,transport=ib", "-g4", "--redact", "--out", "out")
        self.browser.open(run.folder / "out" / "report.html")
        self.assertEqual(self.browser.run(HOSTS), ["host-3", "host-1", "host-2", "host-4"])
        self.assertNotIn("simhost", (run.folder / "out" / "report.html").read_text())
        self.assertEqual(self.browser.run("document.scripts.length"), 0)
