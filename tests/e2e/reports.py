"""Opens and makes reports."""

import copy
import io
import json
import tarfile
from html.parser import HTMLParser

from .harness import DATA

BUNDLE = "ncclprobe-report.tar.gz"
SAMPLE = DATA / "reports" / "schema-1"


def unpacked(folder):
    with tarfile.open(folder / BUNDLE) as tar:
        return {entry.name.split("/", 1)[1]: tar.extractfile(entry).read() for entry in tar}


def pack(path, files):
    with tarfile.open(path, "w:gz") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return path


def sample():
    return json.loads((SAMPLE / "report.json").read_text())


def grown(report, hosts):
    """A report of one host, with healthy copies of that host added. Their ranks wait where the others do."""
    report = copy.deepcopy(report)
    ranks, links, (host,) = list(report["ranks"]), list(report["links"]), report["hosts"]
    good = next(link for link in links if link["outcome"] == "pass")
    for index in range(1, hosts):
        name, first = f"node{index:04}", index * len(ranks)
        report["hosts"].append(host | {"name": name})
        for rank in ranks:
            number = first + rank["rank"]
            report["ranks"].append(rank | {"rank": number, "host": name, "gpu_uuid": f"GPU-{number}"})
        report["links"] += [good | {"link": [first + end for end in link["link"]]} for link in links]
    added = list(range(len(ranks), hosts * len(ranks)))
    for trial in report["trials"]:
        if len(trial["ranks"]) == len(ranks):
            trial["ranks"] += added
            if trial["incident"]:
                trial["incident"]["groups"][-1]["ranks"] += added
    report["stacks"][-1]["ranks"] += added
    return report


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(markup)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def all(self, tag, look=None):
        return [attrs for name, attrs in self.elements if name == tag and look in (None, attrs.get("class"))]
