"""A real Slurm cluster of four nodes with two GPUs each, in network namespaces."""

import os
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

from .harness import MARK, PROBE, ROOT, Process, wait_for
from .namespaces import HEAD_ADDRESS, SUBNET, Cluster, require_namespaces

SCRIPTS = ROOT / "scripts" / "slurm"

# The nodes are gpu1 to gpu4 and their hosts n1 to n4, so that a test can tell which name was used.
SETTINGS = """
ClusterName=test
SlurmctldHost=head({head})
SlurmUser=root
MailProg=/bin/true
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
TmpFS={folder}/tmp-%n
SlurmdPidFile={folder}/%n.pid
SlurmctldPidFile={folder}/head.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,nohold_on_prolog_fail
GresTypes=gpu
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
Prolog={folder}/hooks/prolog*
HealthCheckProgram={folder}/hooks/health
HealthCheckInterval=60000
NodeName=gpu[1-4] NodeHostname=n[1-4] NodeAddr={subnet}.[1-4] CPUs=8 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


def full_disk(test):
    """A folder in which no byte can be written."""
    require_namespaces("mount")
    folder = test.new_folder()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "full", folder], check=True)
    test.addCleanup(subprocess.run, ["umount", "--lazy", folder], check=True)
    (folder / "filler").write_bytes(bytes(os.statvfs(folder).f_bsize))
    return folder


class Slurm:
    def __init__(self, cleanup):
        require_namespaces("slurmctld", "slurmd", "munged", "sbatch")
        temporary = tempfile.TemporaryDirectory(prefix="slurm-")
        cleanup(temporary.cleanup)
        self.folder = Path(temporary.name)
        self.folder.chmod(0o755)  # munged insists
        self.hooks = self.folder / "hooks"
        self.network = Cluster(cleanup, self.folder)
        self.nodes = {f"gpu{host[1:]}": host for host in self.network.hosts}
        self.mark = uuid.uuid4().hex
        self.environment = {
            "SLURM_CONF": str(self.folder / "slurm.conf"),
            "NCCLPROBE": PROBE,
            "OMPI_MCA_pml": "ob1",
            "OMPI_MCA_btl": "self,tcp",
            "OMPI_MCA_btl_tcp_if_include": f"{SUBNET}.0/24",
            "OMPI_MCA_oob_tcp_if_include": f"{SUBNET}.0/24",
        }
        self.daemons = {}
        cleanup(self.stop)
        self.configure()
        self.start()

    def configure(self):
        for name in ["state", "hooks", *(f"{kind}-{node}" for kind in ("spool", "tmp") for node in self.nodes)]:
            (self.folder / name).mkdir()
        (self.hooks / "prolog-none").symlink_to("/bin/true")  # Slurm fails a job if the pattern matches nothing
        (self.hooks / "health").symlink_to("/bin/true")
        for number in range(2):
            os.mknod(self.folder / f"device{number}", 0o20666, os.makedev(1, 3))
        (self.folder / "gres.conf").write_text(f"Name=gpu File={self.folder}/device[0-1]\n")
        (self.folder / "slurm.conf").write_text(SETTINGS.format(folder=self.folder, head=HEAD_ADDRESS, subnet=SUBNET))
        (self.folder / "munge.key").touch(0o600)
        (self.folder / "munge.key").write_bytes(os.urandom(128))

    def own_environment(self):
        return {"PATH": os.environ["PATH"], MARK: self.mark} | self.environment

    def start_daemon(self, host, *command):
        with (self.folder / f"{host}-{command[0]}.log").open("w") as log:
            words = [*self.network.inside(host), *command]
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            daemon = subprocess.Popen(words, env=self.own_environment(), cwd=self.folder, **streams)
            self.daemons[host, command[0]] = daemon

    def start(self):
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.start_daemon("head", "munged", "--foreground", f"--socket={self.folder}/munge.sock", *files)
        wait_for((self.folder / "munge.sock").exists, "munged's socket")
        self.start_daemon("head", "slurmctld", "-D", "-c")
        for node, host in self.nodes.items():
            self.start_daemon(host, "slurmd", "-D", "-N", node)
        self.await_idle()

    def boot(self, node):
        """Starts the node's slurmd again, which then runs the health check before it registers."""
        host = self.nodes[node]
        self.daemons[host, "slurmd"].kill()
        self.daemons[host, "slurmd"].wait()
        self.start_daemon(host, "slurmd", "-D", "-vv", "-N", node)
        log = self.folder / f"{host}-slurmd.log"
        wait_for(lambda: "_handle_node_reg_resp" in log.read_text(), f"the registration of {node}")

    def stop(self):
        """Step daemons detach, so they are found by the mark that they inherit."""
        for entry in Path("/proc").iterdir():
            try:
                if entry.name.isdigit() and Process(int(entry.name)).environment.get(MARK) == self.mark:
                    os.kill(int(entry.name), signal.SIGKILL)
            except OSError:
                continue
        for daemon in self.daemons.values():
            daemon.kill()
            daemon.wait()

    def ask(self, *command, folder=None, check=True):
        words = [*self.network.inside("head"), *map(str, command)]
        options = {"capture_output": True, "text": True, "timeout": 120, "stdin": subprocess.DEVNULL}
        done = subprocess.run(words, env=self.own_environment(), cwd=folder, check=False, **options)
        if check and done.returncode != 0:
            raise AssertionError(f"{command}: {done.stderr}")
        return done.stdout.strip()

    def job(self, number):
        return dict(word.split("=", 1) for word in self.ask("scontrol", "show", "job", number).split() if "=" in word)

    def reason(self, node):
        return self.ask("sinfo", "--noheader", "--nodes", node, "--format=%E")

    def await_idle(self):
        wait_for(lambda: self.ask("sinfo", "--noheader", "--format=%D %t", check=False) == "4 idle", "four idle nodes")

    def reset(self):
        (self.hooks / "prolog").unlink(missing_ok=True)
        (self.hooks / "health").unlink()
        (self.hooks / "health").symlink_to("/bin/true")
        self.ask("scancel", "--partition=all")
        if drained := self.ask("sinfo", "--noheader", "--states=drain", "--format=%N"):
            self.ask("scontrol", "update", f"NodeName={drained}", "State=UNDRAIN")
        self.await_idle()
