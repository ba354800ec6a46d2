"""The metrics by GPU and card, and the example alerts, as Prometheus's own promtool sees them."""

import json
import re
import subprocess

from .fleets import FleetTest, of_host, save
from .harness import ROOT
from .machines import lay_out
from .tools import PROMTOOL, tool

ALERTS = ROOT / "packaging" / "prometheus" / "alerts.yml"


class Metrics(FleetTest):
    def promtool(self, *arguments, text=None):
        command = [tool("promtool", PROMTOOL), *arguments]
        done = subprocess.run(command, input=text, capture_output=True, text=True, check=False, timeout=120)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def metrics(self, report):
        return self.ncclprobe("summary", "prometheus", save(self.new_folder(), "run", report)).stdout

    def server(self):
        """A report of two GPUs of a real server's inventory, with a card's result added."""
        report = self.simulated(f"machine={lay_out(self.new_folder(), 'dgx-h100')}", "--no-bisect")
        card = {"host": report["ranks"][0]["host"], "device": "mlx5_0", "port": 1, "outcome": "pass", "gbps": 40}
        report["stage_results"].append({"stage": "fabric", "data": {"cards": [card]}})
        for port in report["hosts"][0]["rdma"]["ports"]:
            port["link_downed"] = 0
        return report

    def test_each_gpu_and_card_has_metrics_that_promtool_accepts(self):
        text = self.metrics(of_host(self.server(), 'a"b\\c\nd'))
        for metric, count in (("gpu_info", 8), ("gpu_peer_bandwidth_bytes_per_second", 2), ("nic_outcome", 1)):
            self.assertEqual(len(re.findall(f"^ncclprobe_{metric}{{", text, re.M)), count, metric)
        self.promtool("check", "metrics", text=text)

    def test_each_alert_fires_for_its_host_and_for_no_other(self):
        self.promtool("check", "rules", ALERTS)
        server = self.server()
        hosts = {name: of_host(server, name) for name in ("ok1", "ok2", "ok3", "ok4", "ok5", "bad", "warn", "busy")}
        hosts["slow"] = of_host(server, "slow", copies=0.8)
        hosts["slow"]["stage_results"][-1]["data"]["cards"][0]["gbps"] = 32
        hosts["old"] = of_host(server, "old") | {"created": "1969-12-01T00:00:00Z"}
        error = {"severity": "error", "hosts": ["bad"]}
        card = {"host": "bad", "device": "mlx5_0", "port": 1}
        findings = [
            error | {"id": "gpu-failed", "scope": "gpu", "ranks": [1]},
            error | {"id": "nic-broken", "nics": [card]},
        ]
        hosts["bad"] |= {"status": "failed", "findings": findings}
        facts = hosts["bad"]["hosts"][0]
        facts["gpus"][0]["ecc_errors"] = 2
        facts["rdma"]["ports"][0]["state"] = "DOWN"
        next(device for device in facts["pci"] if device["kind"] == "gpu")["width"] = 8
        hosts["warn"]["status"], hosts["busy"]["status"] = "degraded", "untested"
        hosts["simulated"] = of_host(hosts["bad"], "simulated", simulated=True)
        series = []
        for host, report in hosts.items():
            for name, labels, value in re.findall(r"^(\w+)\{(.*)\} (\S+)$", self.metrics(report), re.M):
                growth = int(host == "bad" and name == "ncclprobe_nic_link_downs")
                series.append({"series": f'{name}{{instance="{host}",{labels}}}', "values": f"{value}+{growth}x40"})

        wanted = {"Degraded": "warn", "Untested": "busy", "Stale": "old", "PeerCopySlow": "slow", "CardSlow": "slow"}
        alerts = re.findall(r"alert: Ncclprobe(\w+)", ALERTS.read_text())
        firing = [f'{{alertname="Ncclprobe{alert}",instance="{wanted.get(alert, "bad")}"}}' for alert in alerts]
        check = {"expr": 'group by (alertname, instance) (ALERTS{alertstate="firing"})', "eval_time": "150m"}
        check["exp_samples"] = [{"labels": labels, "value": 1} for labels in firing]
        test = {"interval": "5m", "input_series": series, "promql_expr_test": [check]}
        path = self.new_folder() / "test.yml"
        path.write_text(json.dumps({"rule_files": [str(ALERTS)], "evaluation_interval": "5m", "tests": [test]}))
        self.promtool("test", "rules", path)
