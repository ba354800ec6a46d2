#!/usr/bin/env bash
# Usage: make-sample.sh BUILD FOLDER. Runs a copy of the program from a temporary folder, so that no local path is kept.
set -euo pipefail
target=$(realpath -m "$2")
scratch=$(mktemp -d /tmp/sample.XXXX)
trap 'rm -r "$scratch"' EXIT
mkdir -p "$scratch/simulator" "$target"
cp "$1/ncclprobe" "$scratch"
cp -L "$1/simulator/libnccl.so.2" "$scratch/simulator"
cd "$scratch"
env -i PATH="$scratch" ncclprobe -g 8 --simulate 'hosts=1;hang,link=3-4,transport=p2p' --stall-timeout 2 \
  --redact --out out || [[ $? == 2 ]]
cp out/ncclprobe-report.tar.gz "$target"
tar -xzOf out/ncclprobe-report.tar.gz ncclprobe-report/report.json >"$target/report.json"
