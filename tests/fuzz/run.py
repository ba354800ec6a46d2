"""python3 -m fuzz.run FUZZER TARGET [-FLAG=VALUE...]: fuzzes one target from its seeds and its past findings.

The flags are libFuzzer's. An input that fails is saved beside FUZZER.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from .seeds import SEEDS

FINDINGS = Path(__file__).resolve().parents[1] / "data" / "fuzz-findings"


def main(fuzzer, target, *flags):
    with tempfile.TemporaryDirectory() as scratch:
        seeds, corpus = Path(scratch, "seeds"), Path(scratch, "corpus")
        seeds.mkdir()
        corpus.mkdir()
        findings = (path.read_bytes() for path in sorted(FINDINGS.glob(f"{target}-*")))
        for number, seed in enumerate([*SEEDS[target](), *findings]):
            (seeds / str(number)).write_bytes(seed)
        limits = ["-timeout=60", "-rss_limit_mb=2048", "-max_len=32768", "-len_control=0"]
        output = ["-verbosity=0", "-print_final_stats=1", f"-artifact_prefix={Path(fuzzer).parent}/{target}-"]
        environment = {"UBSAN_OPTIONS": "print_stacktrace=1", **os.environ}
        environment |= {"NCCLPROBE_FUZZ_TARGET": target, "NCCLPROBE_FUZZ_SEEDS": str(seeds), "TMPDIR": scratch}
        command = [fuzzer, *limits, *output, *flags, corpus, seeds]
        return subprocess.run(command, env=environment, check=False).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
