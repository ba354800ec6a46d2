"""The limits of docs/analyze.md: what passes one is refused by name, in little memory, and what users bring is read."""

import gzip
import json
import pickle
import shutil
import subprocess
import tarfile

from .harness import DATA, PROBE, ProbeTest
from .reports import BUNDLE, SAMPLE, grown, pack, sample
from .test_analyze_calls import ABSENT, dump, entry

MIB = 1 << 20
RANKS = 40960
WARNING = b"elm:1:1 [0] x.cc:1 NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 1000\n"
REPORT_START = b'{"schema":1,"findings":[],'
SCRIPT_START = b'{"ncclprobe_script":1,'
TAR_END = gzip.compress(bytes(1024))


def repeated(piece, times):
    """Gzip files may be joined, which makes a large one in no time."""
    return gzip.compress(piece) * times


def header(name, size=0, form=tarfile.GNU_FORMAT, **fields):
    info = tarfile.TarInfo(name)
    info.size = size
    for key, value in fields.items():
        setattr(info, key, value)
    return info.tobuf(form)


def member(name, content, **fields):
    return header(name, len(content), **fields) + content + bytes(-len(content) % 512)


def chatter():
    """One MiB of log that packs about as well as a real one."""
    lines = (b"elm:1:1 [0] NCCL INFO Channel %02d/0 : 0[0] -> 1[1] via P2P/CUMEM\n" % (n % 64) for n in range(20000))
    return b"".join(lines)[: MIB - 1] + b"\n"


class LimitTest(ProbeTest):
    def file(self, content, name="input"):
        path = self.new_folder() / name
        path.write_bytes(content)
        return path

    def within(self, mebibytes, *arguments):
        """Runs the program with no more memory than this."""
        return self.start(["sh", "-c", f'ulimit -d {mebibytes << 10} && exec "$@"', "sh", PROBE, *arguments]).finish()

    def assert_refused(self, complaint, *arguments, mebibytes=100):
        run = self.within(mebibytes, *arguments)
        self.assertIn(complaint, run.stderr)
        self.assertEqual(run.code, 3, run.output)

    def leading(self, *paths, mebibytes=100):
        run = self.within(mebibytes, "analyze", "--json", *paths)
        self.assertEqual(run.code, 2, run.stderr)
        return json.loads(run.stdout)["findings"][0]


class Gzip(LimitTest):
    def test_a_bomb_is_refused_by_every_command(self):
        bomb = self.file(repeated(bytes(16 * MIB), 1024))
        for arguments in (
            ["analyze", bomb],
            ["analyze", bomb.parent],
            ["summary", "status", bomb],
            ["diff", SAMPLE, bomb],
        ):
            self.assert_refused("500 times its size", *arguments)
        piped = subprocess.run([PROBE, "analyze", "-"], input=bomb.read_bytes(), capture_output=True, check=False)
        self.assertIn(b"500 times its size", piped.stderr)

    def test_a_log_of_over_4_gib_is_read_to_its_end(self):
        path = self.file(repeated(chatter(), 4100) + gzip.compress(WARNING))
        self.assertEqual(self.leading(path)["id"], "duplicate-gpu")

    def test_a_log_that_repeats_one_line_is_no_bomb(self):
        spam = b"elm:1:1 [0] NCCL INFO Ring 00 : 0 -> 1\n" * 100000
        self.assertEqual(self.leading(self.file(repeated(spam, 25) + gzip.compress(WARNING)))["id"], "duplicate-gpu")

    def test_padding_is_no_damage_but_a_wrong_checksum_is(self):
        packed = gzip.compress(WARNING)
        for content, damaged in ((packed + bytes(512), False), (packed[:-8] + bytes(8), True), (packed[:-4], True)):
            run = self.ncclprobe("analyze", self.file(content))
            self.assertEqual((run.code, "damaged or cut-off" in run.stderr), (2, damaged), run.output)


class Archives(LimitTest):
    def test_bad_ones_are_refused(self):
        whole = (SAMPLE / BUNDLE).read_bytes()
        sparse = {"GNU.sparse.size": str(1 << 40), "GNU.sparse.numblocks": "1", "GNU.sparse.map": f"{(1 << 40) - 1},1"}
        for complaint, content in (
            ("points outside the archive", member("a/../../x.log", WARNING)),
            ("points outside the archive", member(f"{self.new_folder()}/x.log", WARNING)),
            ("longer than 4096 bytes", member("a/" * 3000, WARNING)),
            ("500 times its size", gzip.compress(header("huge.log", 16 << 30)) + repeated(bytes(16 * MIB), 1024)),
            (
                "500 times its size",
                member("holes.log", b"x", form=tarfile.PAX_FORMAT, pax_headers=sparse) + bytes(1024),
            ),
            ("more than 524288 entries", repeated(header("empty") * 1024, 513)),
            ("cut off", header("huge.log", 1 << 60)),
            ("cut off", header("large.log", 200 * MIB)),
            ("cut off", whole[: len(whole) // 2]),
            ("cut off", whole[:-6]),
        ):
            with self.subTest(complaint):
                self.assert_refused(complaint, "analyze", self.file(content))

    def test_links_are_not_followed(self):
        outside = str(self.file(WARNING))
        for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE):
            archive = self.file(header("job.log", type=kind, linkname=outside) + bytes(1024))
            self.assert_refused("job.log: not a regular file", "analyze", archive)

    def test_packing_has_a_depth_limit(self):
        packed = WARNING
        for _ in range(8):
            packed = gzip.compress(packed)
        self.assertEqual(self.leading(self.file(packed))["id"], "duplicate-gpu")
        self.assert_refused("packed more than 8 times", "analyze", self.file(gzip.compress(packed)))

    def test_dumps_are_read_as_in_a_folder(self):
        files = {f"job/{path.name}": path.read_bytes() for path in ABSENT.glob("fr_*")}
        packed, unpacked = self.leading(pack(self.new_folder() / "dumps", files)), self.leading(*ABSENT.glob("fr_*"))
        self.assertEqual((packed["id"], packed["ranks"], packed["title"]), ("rank-absent", [2], unpacked["title"]))
        cut = pack(self.new_folder() / "cut", {"fr_0": files["job/fr_0"][:-9]})
        self.assert_refused("cut/fr_0: a Flight Recorder dump, but its pickle is cut off", "analyze", cut)

    def test_logs_of_any_size_are_streamed(self):
        held = gzip.compress(member("first.log", WARNING))
        large = gzip.compress(header("large.log", 1100 * MIB)) + repeated(chatter(), 1100)
        dumps = b"".join(member(path.name, path.read_bytes()) for path in ABSENT.glob("fr_*"))
        run = self.within(100, "analyze", "--json", self.file(held + large + gzip.compress(dumps) + TAR_END))
        ids = {finding["id"] for finding in json.loads(run.stdout)["findings"]}
        self.assertLessEqual({"duplicate-gpu", "rank-absent"}, ids)

    def test_a_log_and_a_dump_from_each_rank_of_a_large_job(self):
        odd = RANKS - 2
        usual, wrong = (pickle.dumps(dump([entry(size=size)], {"0": []})) for size in (8, 9))
        line = b"n%d:1:1 [0] NCCL INFO comm 0x1 rank %d nranks %d - Init COMPLETE\n"
        files = (
            member(f"rank{rank}.log", line % (rank, rank, RANKS))
            + member(f"fr_{rank}", wrong if rank == odd else usual)
            for rank in range(RANKS)
        )
        finding = self.leading(self.file(gzip.compress(b"".join(files), 1) + TAR_END), mebibytes=500)
        self.assertEqual((finding["id"], finding["ranks"]), ("collective-mismatch", [odd]))


class Reports(LimitTest):
    def test_bad_ones_are_refused_by_every_command(self):
        many_calls = {"workload": {"calls": "0-1048576"}}
        for complaint, rest, mebibytes in (
            ("32 levels of nesting", b'"logs":' + b"[" * MIB, 100),
            ("4194304 lists and objects", b'"ranks":[' + b"{}," * 5 * MIB, 100),
            ("33554432 values", b'"ranks":[' + b"0," * 33 * MIB, 300),
            ("262144 hosts", b'"hosts":[' + b"{}," * 300000 + b"{}]}", 100),
            ("33554432 calls", json.dumps({"trials": [many_calls] * 9999}).encode()[1:], 100),
            ("breaks at byte", b'"ranks":[{"ra', 100),
        ):
            path = self.file(REPORT_START + rest)
            for arguments in (["analyze", path], ["summary", "status", path], ["diff", SAMPLE, path]):
                self.assert_refused(complaint, *arguments, mebibytes=mebibytes)

    def test_one_that_is_too_long(self):
        path = self.file(gzip.compress(REPORT_START) + repeated(chatter(), 600))
        self.assert_refused("512 MiB at most", "analyze", path, mebibytes=1200)

    def test_one_of_a_large_job_opens(self):
        path = self.file(json.dumps(grown(sample(), RANKS // 8), sort_keys=True).encode())
        self.assertEqual(self.within(3000, "summary", "status", path).stdout, "failed\n")


class Calls(LimitTest):
    def test_bad_scripts_are_refused(self):
        call = {"communicators": [[0]], "calls": [{"count": 1 << 62}], "order": [[[0]]]}
        for complaint, rest in (
            ("32 levels of nesting", b'"order":' + b"[" * 10 * MIB),
            ("4194304 lists and objects", b'"order":[' + b"[]," * 5 * MIB),
            ("impossible count", json.dumps(call).encode()[1:]),
            ("damaged or cut off", b'"order":[['),
        ):
            self.assert_refused(complaint, "replay", self.file(SCRIPT_START + rest), "--simulate", "healthy")

    def test_a_damaged_part_of_a_recording_is_named(self):
        def huge_table(record):
            return record[:28] + b"\xff" * 4 + record[32:]

        for pattern, damage, complaint in (
            ("*.watch", lambda _: b"[" * MIB, "32 levels of nesting"),
            ("*.watch", lambda notes: notes[:999], "it is damaged"),
            ("*.2.calls", huge_table, "it is damaged"),
            ("*.2.calls", lambda record: record[:200], "it is damaged"),
            ("*.2.calls", lambda record: record + bytes(64 * MIB), "larger than 64 MiB"),
        ):
            folder = shutil.copytree(DATA / "recordings/version-1/recording", self.new_folder() / "recording")
            (path,) = folder.glob(pattern)
            path.write_bytes(damage(path.read_bytes()))
            self.assertRegex(self.within(100, "analyze", "--json", folder).stdout, f'{path.name}: [^"]*{complaint}')

    def test_dumps_that_pass_a_limit_are_left_out(self):
        ranks = list(range(1 << 17))
        for complaint, content, mebibytes in (
            ("cut off", b"\x80\x02X\xff\xff\xff\xffpg_config", 100),
            ("over 128 MiB", gzip.compress(b'{"pg_config":') + repeated(chatter(), 130), 400),
            ("more than 4194304 values", b'{"pg_config":[' + b"0," * 5 * MIB, 800),
            ("4096 groups", pickle.dumps(dump([], {str(name): [0] for name in range(4097)})), 100),
            ("16777216 ranks", pickle.dumps({"pg_config": {str(n): {"ranks": ranks} for n in range(200)}}), 200),
        ):
            with self.subTest(complaint):
                self.assert_refused(complaint, "analyze", self.file(content, "fr_0"), mebibytes=mebibytes)

    def test_folders_that_are_nested_too_deeply(self):
        top = self.new_folder()
        (top / ("a/" * 40)).mkdir(parents=True)
        self.assert_refused("nested more than 32 deep", "analyze", top)
