"""Processes that each stand for a host and meet over TCP, and what may come to their port. All of it is on loopback."""

import contextlib
import hmac
import json
import os
import random
import signal
import socket
import struct
import subprocess
from pathlib import Path

from .harness import BUILD, PROBE, ProbeTest, wait_for
from .test_launchers import free_port, probe

JOIN, WAITING, WELCOME, DATA, LEAVE = range(5)
START, PERFORM = 1, 2


def packed(value):
    """As MessagePack, for small numbers, texts and maps."""
    if isinstance(value, int):
        return bytes([value])
    if isinstance(value, str):
        return struct.pack(">BH", 0xDA, len(value.encode())) + value.encode()
    return bytes([0x80 + len(value)]) + b"".join(packed(key) + packed(inner) for key, inner in value.items())


class PodTest(ProbeTest):
    def setUp(self):
        self.port = free_port()
        self.folder = self.new_folder()

    def pod(self, number, spec="healthy", *flags, pods=2, ranks=2, **variables):
        job = {"RANK": number, "WORLD_SIZE": pods, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": self.port}
        job |= {"KUBERNETES_SERVICE_HOST": "unused", "NCCLPROBE_NODE_NAME": f"node-{number}"} | variables
        command = probe(spec, "-g", ranks, "--termination-log", f"last-words-{number}", *flags)
        return self.start(command, {key: str(value) for key, value in job.items()}, self.folder)

    def last_words(self, number):
        return (self.folder / f"last-words-{number}").read_text()

    def listeners(self):
        listed = subprocess.check_output(["ss", "-Hltn", f"sport = :{self.port}"], text=True)
        return [line.split()[3] for line in listed.splitlines()]

    def connect(self):
        connection = socket.create_connection(("127.0.0.1", self.port), 10)
        self.addCleanup(connection.close)
        return connection


class Meeting(PodTest):
    def test_ranks_are_numbered_host_after_host_whoever_comes_first(self):
        early = [self.pod(2, pods=3, ranks=1), self.pod(1, pods=3, ranks=3)]
        wait_for(lambda: all(run.processes() for run in early), "their start")
        for run in (self.pod(0, pods=3), *early):
            self.assert_verdict(run.finish(), "healthy")
            self.assertEqual(run.stdout.count("HEALTHY"), 1, run.output)
        nodes = [rank["settings"]["NCCLPROBE_NODE_NAME"] for rank in run.report["ranks"]]
        self.assertEqual(nodes, ["node-0"] * 2 + ["node-1"] * 3 + ["node-2"])

    def test_every_pod_gets_the_verdict_and_the_culprits_node(self):
        runs = [self.pod(number, "hosts=4;corrupt,host=2", pods=4) for number in range(4)]
        for number, run in enumerate(runs):
            self.assert_verdict(run.finish(), "failed")
            self.assertRegex(self.last_words(number), r"(?s)^FAILED.*Node +node-2\n")
        self.assertEqual(run.finding["nodes"], ["node-2"])

    def test_a_pod_that_never_comes_is_named(self):
        runs = [self.pod(number, "healthy", "--join-timeout", "4", pods=4) for number in (0, 1, 3)]
        for number, run in zip((0, 1, 3), runs, strict=True):
            self.assert_verdict(run.finish(), "untested", "member-absent")
            self.assertIn("pod 2 of 4 did not come", self.last_words(number))
        self.assertIn("kubectl get pods", runs[0].finding["fix"])

    def test_without_pod_0_the_others_give_up_by_themselves(self):
        run = self.pod(1, "healthy", "--budget", "2").finish(30)
        self.assertEqual(run.code, 3)
        self.assertRegex(run.output, "pod 0 of 2 did not come .*refused")

    def test_the_budget_starts_when_all_have_come(self):
        first = self.pod(0, "healthy", "--budget", "9", "--join-timeout", "60")
        first.await_output("pod 1 of 2 did not come")
        self.assert_verdict(self.pod(1).finish(), "healthy")
        self.assertEqual(first.finish().code, 0)

    def test_a_pod_that_is_started_again_takes_its_place(self):
        waiting = self.pod(1, pods=3)
        doomed = self.pod(0, pods=3)
        wait_for(self.listeners, "rank 0's port")
        doomed.kill()
        for run in (self.pod(0, "healthy", "--overwrite", pods=3), self.pod(2, pods=3), waiting):
            self.assert_verdict(run.finish(), "healthy")

    def test_a_pod_that_dies_is_never_healthy(self):
        first, second = (self.pod(number, "healthy", "--repeat", "1000") for number in range(2))
        first.await_output("allreduce")
        self.assertEqual(self.listeners(), [])
        os.kill(second.process.pid, signal.SIGKILL)
        self.assert_verdict(first.finish(), "untested")


class Strangers(PodTest):
    def test_garbage_and_idle_connections_change_nothing(self):
        first = self.pod(0)
        self.assertEqual(wait_for(self.listeners, "rank 0's port"), [f"127.0.0.1:{self.port}"])
        noise = random.Random(1)
        for garbage in (
            b"GET / HTTP/1.1\r\n\r\n",
            b"\xff" * 9,
            *(struct.pack("<I", n) + noise.randbytes(n) for n in range(99)),
        ):
            with contextlib.suppress(OSError):
                self.connect().sendall(garbage)
        for _ in range(400):
            self.connect()
        for run in (self.pod(1), first):
            self.assert_verdict(run.finish(), "healthy")

    def test_another_token_or_another_job_is_turned_away(self):
        first = self.pod(0, NCCLPROBE_TOKEN="right-token")
        strangers = [
            self.pod(1, "healthy", "--join-timeout", "2", **other)
            for other in ({}, {"NCCLPROBE_TOKEN": "wrong"}, {"NCCLPROBE_TOKEN": "right-token", "pods": 3})
        ]
        for run in strangers:
            self.assertEqual(run.finish().code, 3)
            self.assertIn("NCCLPROBE_TOKEN", run.output)
        for run in (self.pod(1, NCCLPROBE_TOKEN="right-token"), first):
            self.assert_verdict(run.finish(), "healthy")
        self.assertNotIn("right-token", json.dumps(first.report))

    def test_a_port_that_another_program_holds_is_named(self):
        with socket.create_server(("127.0.0.1", self.port)):
            run = self.pod(0, "healthy", "--join-timeout", "7").finish()
        self.assert_verdict(run, "untested", "member-absent")
        self.assertIn("neither ncclprobe nor PyTorch's store", run.finding["title"])


class FalseRankZero(PodTest):
    """The test plays rank 0 towards one real pod."""

    def send(self, message):
        self.peer.sendall(struct.pack("<I", len(message)) + message)

    def receive(self):
        return self.stream.read(struct.unpack("<I", self.stream.read(4))[0])

    def command(self, **fields):
        self.send(struct.pack("<Bii", DATA, 1, 0) + packed(fields))

    def await_message(self, text):
        while text.encode() not in (frame := self.receive()):
            continue
        return frame.decode(errors="replace")

    def welcome_a_pod(self, *flags):
        server = socket.create_server(("127.0.0.1", self.port))
        self.addCleanup(server.close)
        server.settimeout(30)
        self.probe = self.pod(1, "healthy", *flags, ranks=1)
        greeting = b"ncclprobe" + bytes(16)
        for _ in range(2):  # The first connection only asks what listens here.
            self.peer = server.accept()[0]
            self.addCleanup(self.peer.close)
            self.send(greeting)
        self.peer.settimeout(30)
        self.stream = self.peer.makefile("rb")
        self.addCleanup(self.stream.close)
        version = subprocess.check_output([PROBE, "--version"], text=True).split()[1]
        signed = f"{version} 2 {len(str(self.port)) + 1} -{self.port} accept".encode() + greeting + self.receive()[:20]
        self.send(hmac.digest(b"", signed, "sha256"))
        self.assertEqual(self.receive()[0], JOIN)
        self.send(struct.pack("<Biiii", WELCOME, 1, 0, 1, 2))
        self.await_message("node-1")

    def test_it_cannot_set_what_loads_code(self):
        self.welcome_a_pod()
        for worker, variable in enumerate(("LD_PRELOAD", "NCCL_NET_PLUGIN", "NCCL_CONF_FILE", "PATH", "NCCL_X=1 PATH")):
            self.command(kind=START, worker=worker, settings={variable: "other"})
            self.assertIn(f"may not set {variable}", self.await_message("cannot start a worker"))

    def test_nor_can_it_in_a_worker_that_runs_already(self):
        self.welcome_a_pod()
        self.command(kind=START, worker=1, settings={})
        self.command(kind=PERFORM, worker=1, request={"task": "configure", "settings": {"NCCL_NET_PLUGIN": "other"}})
        self.assertIn("may not set NCCL_NET_PLUGIN", self.await_message("cannot go on"))

    def test_it_chooses_only_among_the_libraries_that_the_pod_offers(self):
        own = BUILD / "simulator/libnccl.so.2"
        offered, foreign = (self.folder / name for name in ("offered.so", "foreign.so"))
        for copy in (offered, foreign):
            copy.write_bytes(own.read_bytes())
        self.welcome_a_pod("--nccl-lib", own, "--nccl-lib", offered)
        simulated = {"NCCLPROBE_SIMULATE": "healthy", "NCCLPROBE_SIMULATE_PLACEMENT": "1,2,0,1"}
        for worker, library in enumerate((offered, foreign), 1):
            self.command(kind=START, worker=worker, settings=simulated)
            self.command(kind=PERFORM, worker=worker, request={"task": "identify", "nccl_lib": str(library)})
            self.assertEqual("own copies of NCCL" in self.await_message("nccl_path"), library == foreign)
        loaded = "".join(Path(f"/proc/{one.pid}/maps").read_text() for one in self.probe.processes())
        self.assertEqual((offered.name in loaded, foreign.name in loaded), (True, False))

    def test_a_damaged_message_is_refused(self):
        self.welcome_a_pod()
        for message, complaint in ((b"\x91" * 1_000_000, "levels of nesting"), (b"\xc1", "a damaged message")):
            self.send(struct.pack("<Bii", DATA, 1, 0) + message)
            self.assertIn(complaint, self.await_message("cannot go on"))

    def test_a_message_past_the_limit_closes_the_connection(self):
        self.welcome_a_pod()
        self.peer.sendall(struct.pack("<I", (32 << 20) + 1))
        self.peer.settimeout(5)
        self.stream.read()
        self.assertEqual(self.probe.finish().code, 3)
