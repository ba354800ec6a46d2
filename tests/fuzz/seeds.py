"""Each target's first inputs, from tests/data where it has any. All are small, because a sanitized run is slow."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import random
import re
import struct
import tarfile

from e2e import test_analyze_jobs as jobs
from e2e.harness import DATA, ROOT
from e2e.test_analyze import timeout
from e2e.test_analyze_calls import coll, counts, dump, entry, init
from e2e.test_analyze_wrappers import EXPORTS, zipped
from e2e.test_pods import packed

PART_MARK = b"\n--8<--\n"  # as in parts.hpp
CASES = DATA / "cases"
SECRETS = (
    b"a:1:1 [0] NCCL WARN odd HF_TOKEN=hunter2 --password 'a b' https://me:pw@example.com/ hf_abcdefghijklmnopqrstu\n"
    b'a:1:1 [0] NCCL INFO Allocated 8 bytes of shared memory in /dev/shm/nccl-x {"api_key": "k"} Bearer abc\n'
)


def content(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def distinct_lines(text, most=40):
    """The first line of each shape, and of those the first and the last ones."""
    shapes = {re.sub(rb"[0-9a-f]+", b"", line)[:60]: line for line in reversed(text.splitlines(keepends=True))}
    lines = sorted(shapes.values(), key=text.index)
    return b"".join(lines if len(lines) <= most else lines[: most // 2] + lines[-most // 2 :])


def endings():
    failed = jobs.start() + jobs.steps(count=3) + jobs.traceback() + jobs.torchrun(others=[0])
    yield failed + failed + jobs.FINISH + jobs.slurm()
    yield jobs.PASSED * 2 + timeout(0) + timeout(1, group=2) + counts(2, 9, 9)
    yield "".join(coll(rank, op_count=count) for rank in range(3) for count in (5, 6))
    yield from (export(jobs.traceback().splitlines()) for export in EXPORTS.values())


def signature_samples():
    """A few neighbouring rows' samples at a time, which reach every reader."""
    for table in sorted(ROOT.glob("knowledge/signatures/**/*.hpp")):
        rows = re.findall(r'{"[\w-]+", \w+, (\w+),\s+"(.*)"},', table.read_text())
        lines = [("a:1:1 [0] NCCL WARN " if "Warning" in kind else "") + sample for kind, sample in rows]
        for at in range(0, len(lines), 16):
            yield "\n".join(lines[at : at + 16]).replace("`", "").replace("\\n", "\n").encode()


def logs():
    yield from (content(path) for path in sorted([*CASES.glob("field/*.log"), *CASES.glob("pasted/*.txt")]))
    yield from (content(path) for path in sorted(CASES.glob("captured/*/*.txt*")))
    yield from (content(CASES / "captured/stopped-rank" / name) for name in ("ras.json", "topo.xml"))
    for case in ("bad-interface", "proto-mismatch", "small-shm", "torch-absent", "torch-wrong-op"):
        paths = sorted((CASES / "captured" / case).glob("*.log*"))[:2]
        yield PART_MARK.join(f"{path.name}\n".encode() + distinct_lines(content(path)) for path in paths)
    for last in ("AllReduce", "Broadcast", "Send"):
        split = "parent 0xa0 splitCount 1 color 0 key 0"
        start = [init(rank) + coll(rank) + coll(rank, "Recv", root=1) for rank in range(3)]
        yield "".join([*start, init(0, 2, 0xB0, split), coll(0, comm=0xB0), coll(0), coll(1, last)]).encode()
    yield from (text.encode() for text in endings())
    yield from signature_samples()
    yield SECRETS
    yield "\x1b[31ma:1:2 [0] NCCL WARN Duplicate\xa0GPU detected\r\n50%\r".encode("utf-16")


def worker_log():
    yield SECRETS
    for case in ("healthy-p2p", "healthy-socket", "small-shm"):
        yield distinct_lines(content(min((CASES / "captured" / case).glob("rank0.log*"))), 20)


def numbers():
    yield from (b"8", b"64K", b"1.5GiB", b"1024g", b"0-3,7", b"5, 1 - 2", b"22707", "é\x1b\u202e".encode())


def spec():
    yield b"healthy"
    yield b"hosts=4;corrupt,host=2,transport=ib;no-gpu=1;no-peer-access;machine=none"
    yield b"hang,proto=ll128,algo=tree,min-bytes=64K,min-ranks=3;slow,link=0-1,stage=p2p"
    yield b"crash,rank=3,stage=init,chance=0.5,version=2.27.7"


def made_up_jobs():
    stuck, other = entry(done=False, retired=True), entry(done=False, retired=True, group="1")
    batch = [entry("send 0->1", done=False), entry("recv 0<-1", done=False, batch=True), entry("coalesced", batch=True)]
    for ranks, lost in (
        ([[stuck], [stuck, other], [other, stuck]], 0),
        ([[entry(), entry(size=size), stuck] for size in (8, 9, 8)], 1),
        ([[*batch, entry("send 0->1", done=False, retired=True)], [entry("recv 1<-0")], []], 0),
    ):
        yield [dump(entries, {"0": [0, 1, 2], "1": [1, 2]}, lost) for entries in ranks]


def captured_dumps():
    return [content(path) for path in sorted(CASES.glob("captured/torch-absent/fr_*"))]


def pickles():
    yield PART_MARK.join(captured_dumps())
    for protocol, job in zip((2, 4, 5), made_up_jobs(), strict=True):
        yield PART_MARK.join(pickle.dumps(one, protocol) for one in job)


def dump_json():
    captured = [one | {"entries": one["entries"][-2:]} for one in map(pickle.loads, captured_dumps())]
    yield from (PART_MARK.join(map(compact, job)) for job in (captured, *made_up_jobs()))


def recording():
    folder = DATA / "recordings/version-1/recording"
    notes = json.loads(next(folder.glob("*.watch")).read_text())
    for process in notes["processes"]:
        for thread in (process["native_stack"] or {}).get("threads", []):
            thread["frames"] = [frame[:40] for frame in thread["frames"][:2]]
    records = [path.read_bytes() for path in sorted(folder.glob("*.calls"))]
    yield PART_MARK.join([compact(notes), *records])
    notes["processes"][0] |= {"life": "killed", "exit": {"signal": 9}, "end_time": 5.0}
    notes["processes"][1] |= {"pauses": [{"start": 1.0, "seconds": 70.0}], "python_stack": ["job.py:3"]}
    notes["processes"][3] |= {"record": 0, "rank": 3, "world_size": 4}
    yield PART_MARK.join([compact(notes), *records[:3]])
    for file in sorted(DATA.glob("attach/*/*.watch")):
        yield file.read_bytes()


def nccl_memory():
    yield bytes(320)
    for place in range(128):
        yield bytes(place) + bytes([random.Random(place).choice([1, 2, 8, 128])]) + bytes(319 - place)


def ras_answer():
    ranks = [{"rank": rank, "host": "a", "pid": rank, "collective_counts": {"AllReduce": rank}} for rank in (0, 1)]
    missing = [{"rank": 2, "host": "b", "pid": 3, "status": {"considered_dead": True}}]
    yield compact(
        {
            "nccl_version": "2.28.9",
            "communicators": [{"hash": "0x1", "size": 3, "ranks": ranks, "missing_ranks": missing}],
        }
    )


def script():
    calls = [
        {"communicator": 0, "collective": "allreduce", "type": "float", "op": "sum", "count": 8},
        {"communicator": 1, "collective": "sendrecv", "count": 1, "root": 0, "receiver": 1},
        {"communicator": 1, "collective": "broadcast", "count": 1024, "root": 1},
    ]
    order = [[[0], [1, 2]], [[0]], [[2], [1], [0]]]
    yield compact({"ncclprobe_script": 1, "communicators": [[0, 1, 2], [2, 0]], "calls": calls, "order": order})


def shortened(value, most):
    if isinstance(value, dict):
        return {key: shortened(inner, most) for key, inner in value.items()}
    return [shortened(inner, most) for inner in value[:most]] if isinstance(value, list) else value


def report():
    whole = json.loads((DATA / "reports/schema-1/report.json").read_text())
    small = shortened(whole, 2) | {"links": whole["links"][2:5], "ranks": whole["ranks"][::4]}
    rows = [{"bytes": 8 << shift, "seconds": 0.001, "algbw": 1.5, "busbw": 2.5} for shift in (0, 10, 20)]
    ended = {"reason": "signal", "last_steps": [{"ranks": [0, 1]}]}
    for topics in (["ranks", "hosts", "links", "network"], ["plan", "trials", "search", "stacks"], ["logs"]):
        kept = ["schema", "status", "stages", "findings", "workaround", "reproducer", *topics]
        yield compact({key: small[key] for key in kept})
    yield compact(small)
    yield compact({key: whole[key] for key in ("schema", "findings", "ranks", "hosts")} | {"links": whole["links"][:9]})
    yield compact({"schema": 1, "findings": [], "status": "healthy", "measurements": rows, "early_end": ended})
    nics = [{"host": name, "device": "mlx5_0", "port": 1} for name in "ab"]
    cards = [nic | {"rail": 0, "outcome": "error", "gbps": 1.5, "counters": {"link_downed": 1}} for nic in nics]
    fabric = {"cards": cards, "faults": [{"kind": "dead", "scope": "path", "nics": nics}]}
    results = {"stage_results": [{"stage": "fabric", "data": fabric}], "ranks": [{"rank": 0, "host": "a"}]}
    yield compact({"schema": 1, "findings": [{"id": "nic-broken", "nics": nics, "hosts": ["a"]}]} | results)
    host = {"gpus": [{"pci": pci} for pci in ("0000:01:00.0", "0000:02:00.0")]}
    yield compact({"schema": 1, "findings": [], "hosts": [host], "incidents": [whole["trials"][0]["incident"] or {}]})


def archive():
    saved = compact({"schema": 1, "findings": [], "files": ["evidence/a/rank-0.log"]})
    for form, files in (
        (tarfile.GNU_FORMAT, {"a/" * 60 + "job.log": SECRETS, "trace_0": pickle.dumps(next(made_up_jobs())[0])}),
        (tarfile.PAX_FORMAT, {"é/report.json": saved, "é/evidence/a/rank-0.log": SECRETS}),
    ):
        tarred = io.BytesIO()
        with tarfile.open(fileobj=tarred, mode="w", format=form) as tar:
            link = tarfile.TarInfo("link")
            link.type, link.linkname = tarfile.SYMTYPE, "job.log"
            tar.addfile(link)
            for name, text in files.items():
                header = tarfile.TarInfo(name)
                header.size = len(text)
                tar.addfile(header, io.BytesIO(text))
            length = tar.offset + 1024
        yield tarred.getvalue()[:length]
        yield gzip.compress(tarred.getvalue(), mtime=0)
    yield gzip.compress(SECRETS, mtime=0) * 2
    yield zipped({"slurm-1.out": jobs.traceback(), "slurm-2.out.xz": lzma.compress(bz2.compress(SECRETS))})


def frames():
    joins = [struct.pack("<Biii", 0, member, index, member + 1) for member in range(3) for index in range(member + 1)]
    yield PART_MARK.join(joins)
    yield PART_MARK.join([b"ncclprobe" + bytes(16), struct.pack("<i", 1) + bytes(48), struct.pack("<Bii", 3, 1, 0)])


def messages():
    whole = shortened(json.loads((DATA / "reports/schema-1/report.json").read_text()), 2)
    request = {"task": "sweep", "nccl_lib": "a", "handle": "00", "workload": whole["plan"]["workload"]}
    yield compact({"kind": 1, "worker": 1, "settings": {"NCCL_NET_PLUGIN": "none", "NCCL_PROTO": "LL", "NCCL_A": None}})
    yield compact({"kind": 2, "worker": 1, "request": request, "wanted": {"log": True}, "verdict": "HEALTHY"})
    yield compact({"kind": 3, "reply": {"host": whole["hosts"][0], "copies": [{"method": "copy-engine", "bytes": 8}]}})
    yield packed({"kind": 1, "settings": {"NCCL_ALGO": "Ring"}, "request": {"task": "init", "rank": 1}})
    yield compact({"kind": 5, "gathered": {"digest": {"warnings": ["a"]}, "log": "a"}, "step": {"activity": "init"}})


SEEDS = {
    make.__name__: make for make in (logs, worker_log, numbers, spec, dump_json, recording, script, report, archive)
}
SEEDS |= {
    "pickle": pickles,
    "frames": frames,
    "messages": messages,
    "nccl_memory": nccl_memory,
    "ras_answer": ras_answer,
}
