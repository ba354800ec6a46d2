# shellcheck shell=bash disable=SC2034
# What the project needs, by purpose. A new library goes into one Debian list and one conda-forge list.

debian_build=(
  g++ cmake ninja-build
  libboost-dev libboost-program-options-dev libfmt-dev nlohmann-json3-dev libarchive-dev
  libutfcpp-dev libyajl-dev nettle-dev libibverbs-dev
  libdw-dev libelf-dev zlib1g-dev liblzma-dev libbz2-dev libzstd-dev
)
debian_run=(openmpi-bin) # For scripts/run. The program needs no MPI.
debian_test=(
  openmpi-bin libgtest-dev libgmock-dev librapidcheck-dev python3 iproute2 nftables zstd chromium dpkg-dev file
)
# Installing Slurm starts services, so only CI does it. Its PMIx plugin loads libpmix.so, which is in the -dev package.
debian_ci=(slurm-wlm munge openssl libpmix-dev qemu-user)
debian_fuzz=(clang libclang-rt-dev) # Large, so only CI installs them.
debian_package=(dpkg-dev file)
debian_lint=(git clang-format clang-tidy shellcheck mypy)

# The oldest C library that will do, so that the binary runs on this host.
conda_glibc=sysroot_linux-64=2.28
if [[ $(uname -m) == aarch64 ]]; then conda_glibc=sysroot_linux-aarch64=2.28; fi

# CUDA 12 runs on every driver from 525 on, and still builds for Volta; 13 needs driver 580.
conda_build=(
  cuda-version=12 cuda-nvcc cuda-cudart-dev cuda-cudart-static "$conda_glibc"
  c-compiler cxx-compiler cmake ninja
  libboost-devel fmt nlohmann_json libarchive utfcpp yajl nettle rdma-core
  elfutils zlib liblzma-devel bzip2 zstd
)
conda_run=(openmpi)
conda_test=(openmpi gtest gmock rapidcheck python)
conda_portable=(zstd-static liblzma-static libiconv patchelf python pip scikit-build-core auditwheel)
# The last releases that conda-forge built as static archives. They cannot share an environment with the rest.
conda_archives=(boost-cpp=1.71 nettle=3.6)
conda_bare_system=(python=3.8 pip bash coreutils grep sed bubblewrap libarchive) # For test_wheel.py.
conda_lint=(ruff) # Debian 12 has none.
