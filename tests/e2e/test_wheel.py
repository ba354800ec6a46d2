"""The portable packages, on a system that has only glibc 2.28, Python and a shell's tools.

NCCLPROBE_TEST_PACKAGES names a folder that `scripts/package` filled. Without it they are built with --quick.
"""

import json
import os
import platform
import shutil
import signal
import subprocess
import tempfile
import zipfile
from pathlib import Path

from .harness import DATA, ROOT, ProbeTest, wait_for
from .test_install import output
from .tools import unavailable

PORTABLE = ROOT / "build-portable"
SYSTEM = PORTABLE / "bare-system"
MACHINE = platform.machine()
SITE = "/venv/lib/python3.8/site-packages"
SCRIPT = ["/venv/bin/ncclprobe"]
MODULE = ["/venv/bin/python", "-m", "ncclprobe"]
QUICK = ["-e", "4K", "--out", "out"]
HANG = ["--simulate", "hang,transport=p2p", "--stall-timeout", "1", "-g", "2", *QUICK]


def set_up(commands):
    return ["bash", "-euc", f'source "$0"; {commands}', ROOT / "scripts/lib/setup.sh"]


class Portable(ProbeTest):
    @classmethod
    def setUpClass(cls):
        if subprocess.run(set_up("find_conda"), capture_output=True, check=False).returncode != 0:
            unavailable("THE WHEEL IS NOT TESTED: that needs micromamba, mamba or conda on PATH")
        output(*set_up(f'install_conda "$portable/{SYSTEM.name}" "${{conda_bare_system[@]}}" "$conda_glibc"'))
        temporary = tempfile.TemporaryDirectory()
        cls.addClassCleanup(temporary.cleanup)
        cls.root = Path(temporary.name)
        (cls.root / "etc").mkdir()
        (cls.root / "etc/hosts").write_text(f"127.0.0.1 localhost {platform.node()}\n")
        trial = subprocess.run(cls.inside(cls.root, "true"), capture_output=True, text=True, check=False)
        if trial.returncode != 0:
            unavailable(f"THE WHEEL IS NOT TESTED: that needs root or user namespaces: {trial.stderr}")

        packages = Path(os.environ.get("NCCLPROBE_TEST_PACKAGES", cls.root / "packages"))
        if "NCCLPROBE_TEST_PACKAGES" not in os.environ:
            output(ROOT / "scripts/package", "--quick", packages, env=os.environ | {"NCCLPROBE_SETUP": "conda"})
        (cls.wheel,), (cls.tarball,) = packages.glob("*.whl"), packages.glob("*.tar.gz")
        shutil.copy(cls.wheel, cls.root)
        output(*cls.inside(cls.root, "python", "-m", "venv", "/venv"))
        output(*cls.inside(cls.root, "/venv/bin/pip", "install", "--no-index", f"/{cls.wheel.name}"))

    @classmethod
    def inside(cls, folder, *command):
        """The command line that runs `command` there, in `folder`. The environment /venv is not activated."""
        glibc = SYSTEM / f"{MACHINE}-conda-linux-gnu/sysroot/lib64"
        words = [SYSTEM / "bin/bwrap", "--unshare-net", "--die-with-parent", "--bind", cls.root, "/"]
        words += ["--ro-bind", glibc, "/lib64", "--ro-bind", glibc, "/lib", "--ro-bind", SYSTEM, "/usr"]
        words += ["--ro-bind", "/sys", "/sys", "--ro-bind", DATA, "/data"]
        words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", folder, "/job", "--chdir", "/job"]
        for name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX"):
            words += ["--unsetenv", name]
        return [*words, "--setenv", "PATH", "/usr/bin", "--setenv", "HOME", "/tmp", *command]

    def start_inside(self, *command, environment=None, folder=None):
        folder = folder or self.new_folder()
        return self.start(self.inside(folder, *command), environment, folder)

    def run_inside(self, *command, **options):
        return self.start_inside(*command, **options).finish()

    def assert_finds_the_hang(self, command, prefix):
        run = self.run_inside(*command, *HANG)
        self.assert_verdict(run, "failed", "p2p-broken")
        self.assert_workaround(run, {"NCCL_P2P_DISABLE": "1"})
        self.assertEqual(run.report["ranks"][0]["nccl_path"], f"{prefix}/lib/ncclprobe/simulator/libnccl.so.2")
        return run

    def test_the_system_is_old_and_has_no_mpi(self):
        run = self.run_inside("python", "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
        self.assertEqual(run.output, "glibc 2.28\n")
        self.assertEqual([*SYSTEM.rglob("libmpi*"), *SYSTEM.rglob("mpirun")], [])

    def test_the_wheel_is_for_every_python_and_depends_on_nothing(self):
        self.assertRegex(self.wheel.name, rf"^ncclprobe-[\d.]+-py3-none-manylinux_2_28_{MACHINE}\.whl$")
        version = self.wheel.name.split("-")[1]
        with zipfile.ZipFile(self.wheel) as wheel:
            self.assertNotIn(b"Requires-Dist", wheel.read(f"ncclprobe-{version}.dist-info/METADATA"))
            libraries = sorted(Path(name).name for name in wheel.namelist() if ".so" in name)
        self.assertEqual(libraries, ["libnccl.so.2", "libncclprobe-recorder.so"])
        self.assertEqual(self.run_inside(*SCRIPT, "--version").output, f"ncclprobe {version}\n")

    def test_a_healthy_machine(self):
        self.assert_verdict(self.run_inside(*SCRIPT, "--simulate", "healthy", *QUICK), "healthy")

    def test_a_hang_with_its_stacks_and_then_its_bundle(self):
        run = self.assert_finds_the_hang(SCRIPT, f"{SITE}/ncclprobe")
        self.assertIn("ncclprobe::", (run.folder / "out/report.json").read_text())
        (bundle,) = run.folder.rglob("*.tar.gz")
        again = self.run_inside(*SCRIPT, "analyze", "--json", bundle.relative_to(run.folder), folder=run.folder)
        self.assertEqual(json.loads(again.stdout)["findings"][0]["id"], "p2p-broken")

    def test_python_dash_m(self):
        self.assert_finds_the_hang(MODULE, f"{SITE}/ncclprobe")

    def test_the_tarball(self):
        (self.root / "opt").mkdir()
        output("tar", "-xf", self.tarball, "-C", self.root / "opt", "--strip-components=1")
        self.assert_finds_the_hang(["/opt/bin/ncclprobe"], "/opt")

    def test_analyze_reads_every_packing(self):
        folder, bsdtar = self.new_folder(), SYSTEM / "bin/bsdtar"
        case = ["-C", DATA / "cases/captured", "small-shm"]
        packed = [f"logs.{kind}" for kind in ("tar.gz", "tar.xz", "tar.zst", "tar.bz2", "zip")]
        for name in packed:
            output(bsdtar, "-caf", folder / name, *case)
        (folder / "wide.log").write_text((DATA / "cases/field/13.log").read_text(), encoding="utf-16")
        expected = dict.fromkeys(["/data/cases/captured/small-shm", *packed], "shm-too-small")
        for name, finding in (expected | {"wide.log": "duplicate-gpu"}).items():
            run = self.run_inside(*SCRIPT, "analyze", "--json", name, folder=folder)
            self.assertEqual((run.code, json.loads(run.stdout)["findings"][0]["id"]), (2, finding), name)
        # The portable build has no OpenSSL, and must never call it.
        output(bsdtar, "-caf", folder / "locked.zip", "--options", "zip:encryption=aes256", "--passphrase", "x", *case)
        run = self.run_inside(*SCRIPT, "analyze", "locked.zip", folder=folder)
        self.assertEqual(run.code, 3, run.output)
        self.assertIn("locked.zip", run.output)

    def test_it_runs_on_the_first_x86_64_processors(self):
        # A library may have been built for its packager's own processor.
        if MACHINE != "x86_64":
            self.skipTest("this is not an x86-64 machine")
        emulator = shutil.which("qemu-x86_64") or unavailable("OLD PROCESSORS ARE NOT TESTED: that needs qemu-user")
        program = [emulator, "-cpu", "qemu64", self.root / SITE[1:] / "ncclprobe/bin/ncclprobe"]
        folder = self.new_folder()
        for kind in ("gz", "xz", "zst", "bz2"):
            output(
                SYSTEM / "bin/bsdtar", "-caf", folder / f"logs.tar.{kind}", "-C", DATA / "cases/captured", "small-shm"
            )
            run = self.start([*program, "analyze", folder / f"logs.tar.{kind}", "--out", "out"]).finish()
            self.assertEqual(run.code, 2, run.output)
            self.assertIn("explain shm-too-small", run.output)

    def test_the_nccl_is_that_of_the_environment_unless_another_is_named(self):
        simulator = self.root / SITE[1:] / "ncclprobe/lib/ncclprobe/simulator/libnccl.so.2"
        output(*self.inside(self.root, "python", "-m", "venv", "--without-pip", "/other"))
        own, other = f"{SITE}/nvidia/nccl/lib", f"{SITE}/nvidia/nccl/lib".replace("/venv", "/other")
        for folder in (own, other):
            (self.root / folder[1:]).mkdir(parents=True)
            shutil.copy(simulator, self.root / folder[1:])
        self.addCleanup(shutil.rmtree, self.root / SITE[1:] / "nvidia")
        for command, environment, folder in [
            (SCRIPT, {}, own),
            (MODULE, {}, own),
            (["env", "VIRTUAL_ENV=/other", *SCRIPT], {}, own),
            (SCRIPT, {"NCCLPROBE_PYTHON": "/other"}, other),
            ([*SCRIPT, "--python", "/other"], {}, other),
        ]:
            run = self.run_inside(*command, *QUICK, environment=environment)
            self.assertEqual(run.report["ranks"][0]["nccl_path"], f"{folder}/libnccl.so.2", (command, environment))

    def test_no_python_stays_between_the_launcher_and_the_program(self):
        for command in (SCRIPT, MODULE):
            job = "until [[ -e done ]]; do sleep 0.05; done"
            script = f'"$@" watch -- bash -c ": >ready; {job}" & echo $!; wait $!'
            run = self.start_inside("bash", "-c", script, "bash", *command)
            wait_for(lambda run=run: (run.folder / "ready").exists() and run.stdout, "the job's start")
            self.assertEqual(Path(f"/proc/{int(run.stdout)}/exe").readlink().name, "ncclprobe")
            (run.folder / "done").touch()
            self.assertEqual(run.finish().code, 0, run.output)

    def test_a_watched_job_gets_the_recorder_and_ignores_no_signal_of_python(self):
        run = self.run_inside(*SCRIPT, "watch", "--", "cat", "/proc/self/maps", "/proc/self/status")
        self.assertIn(f"{SITE}/ncclprobe/lib/ncclprobe/recorder/libncclprobe-recorder.so", run.stdout)
        ignored = int(run.stdout.split("SigIgn:")[1].split()[0], 16)
        self.assertEqual([number for number in (signal.SIGPIPE, signal.SIGXFSZ) if ignored >> (number - 1) & 1], [])

    def test_the_guard_leaves_the_choice_of_python_to_each_task(self):
        folder = self.new_folder()
        (folder / "srun").write_text('#!/usr/bin/bash\necho "$* python=${NCCLPROBE_PYTHON:-unset}" >>/job/started\n')
        (folder / "srun").chmod(0o755)
        job = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1", "SLURM_GPUS_ON_NODE": "2"}
        run = self.run_inside("env", "PATH=/job:/usr/bin", "/venv/bin/ncclprobe-guard", environment=job, folder=folder)
        self.assertTrue((folder / "started").exists(), run.output)
        self.assertRegex((folder / "started").read_text(), " /venv/bin/ncclprobe .* python=unset")

    def test_the_slurm_scripts(self):
        # The guard has found its program if that is what refuses the flag.
        self.assertIn("--maxbytes", self.run_inside("/venv/bin/ncclprobe-guard", "-e", "12X").stderr)
        for script in ("ncclprobe-prolog", "ncclprobe-health-check", "sanity.sbatch"):
            self.assertTrue(os.access(self.root / SITE[1:] / "ncclprobe/share/ncclprobe/slurm" / script, os.X_OK))


class PortabilityCheck(ProbeTest):
    def check(self, code, *flags):
        """Links a library against stand-ins for glibc 2.28, glibc 2.29 and another library."""
        folder = self.new_folder()
        (folder / "versions").write_text("GLIBC_2.28 { old; }; GLIBC_2.29 { new; };")
        link = [os.environ.get("CC", "cc"), "-shared", "-fPIC", "-nostdlib", "-Wl,--as-needed"]
        for name, text, more in [
            ("libc.so.6", "void old() {} void new() {}", ["-Wl,--version-script=versions"]),
            ("libmpi.so.40", "void mpi() {}", []),
            ("checked.so", f"void old(), new(), mpi(); void run() {{ {code} }}", ["libc.so.6", "libmpi.so.40", *flags]),
        ]:
            (folder / "code.c").write_text(text)
            output(*link, "code.c", "-o", name, f"-Wl,-soname,{name}", *more, cwd=folder)
        run = self.start([ROOT / "packaging/check-portable", "checked.so"], folder=folder).finish()
        # A conda compiler adds its own folder to whatever it links.
        return [line.split(": ")[1] for line in run.stderr.splitlines() if "/.env/" not in line], run.code

    def test_it_names_each_reason(self):
        self.assertEqual(self.check("old();")[0], [])
        self.assertEqual(self.check("old(); new();"), (["it needs GLIBC_2.29"], 1))
        self.assertEqual(self.check("mpi();"), (["it needs libmpi.so.40"], 1))
        self.assertEqual(self.check("old();", "-Wl,-rpath,/build")[1], 1)
