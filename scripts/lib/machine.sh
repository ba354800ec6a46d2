# shellcheck shell=bash
# Questions about this machine. None asks the NVIDIA driver, which may be the thing that hangs.

have() { command -v "$1" >/dev/null 2>&1; }

# at_least 3.25.1 3.22
at_least() { [[ $(printf '%s\n' "$1" "$2" | sort -V | head -n 1) == "$2" ]]; }

# A GPU without a working driver counts: that is a fault for ncclprobe to report.
has_gpu() {
  local device
  if compgen -G '/dev/nvidia[0-9]*' >/dev/null || [[ -e /usr/lib/wsl/lib/libcuda.so.1 ]]; then return 0; fi
  for device in /sys/bus/pci/devices/*; do
    if grep -qs 0x10de "$device/vendor" && grep -qs '^0x03' "$device/class"; then return 0; fi
  done
  return 1
}

# Prints nothing without a driver.
driver_version() {
  grep -shoE '[0-9]{3,}\.[0-9.]+' /sys/module/nvidia/version /proc/driver/nvidia/version | head -n 1 || true
}

# Prints the first nvcc of CUDA 12 or later.
find_nvcc() {
  local nvcc
  for nvcc in "${CUDACXX:-}" "$(command -v nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
    if [[ -x $nvcc ]] && at_least "$(cuda_version "$nvcc")" 12; then
      echo "$nvcc"
      return 0
    fi
  done
  return 1
}

cuda_version() { "$1" --version | sed -n 's/.*release \([0-9.]*\).*/\1/p'; }

driver_can_run() {
  local driver
  driver=$(driver_version)
  [[ -z $driver ]] || at_least "$driver" 580 || ! at_least "$(cuda_version "$1")" 13
}

has_nccl() {
  local folder folders
  if [[ $(PATH=$PATH:/sbin ldconfig -p 2>/dev/null) == *libnccl.so.2* ]]; then return 0; fi
  IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
  for folder in "${folders[@]}"; do
    if [[ -e $folder/libnccl.so.2 ]]; then return 0; fi
  done
  return 1
}

has_recent_compiler() {
  have cmake && have "${CXX:-g++}" &&
    at_least "$(cmake --version | sed -n 's/^cmake version //p')" 3.22 && at_least "$("${CXX:-g++}" -dumpversion)" 11
}

# Prints the conda client to use.
find_conda() { type -P micromamba || type -P mamba || type -P conda || type -P "${MAMBA_EXE:-${CONDA_EXE:-conda}}"; }
