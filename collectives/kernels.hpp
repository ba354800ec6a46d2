#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "collectives/pattern.hpp"

// Also compiled as CUDA C++17.
namespace ncclprobe::collectives {

/// What verification has found. Threads agree on the first wrong element without a lock: each word of `first` has the
/// offset above one 16-bit piece of the element's description, so the minimum of every word comes from the same one.
struct Tally {
  static constexpr int kPieceBits = 16;
  static constexpr int kPiecesPerValue = 4;
  static constexpr int kExpected = 0;
  static constexpr int kFound = kPiecesPerValue;
  static constexpr int kType = 2 * kPiecesPerValue;

  unsigned long long wrong;
  unsigned long long first[kType + 1];
};

/// CUDA loads a kernel at its first use, and that can wait forever behind a spinning NCCL kernel.
cudaError_t loadKernels();

/// The target must be aligned to the element's size.
cudaError_t launchWrite(cudaStream_t stream, std::byte* target, const PatternSpec& spec, bool complement);
cudaError_t launchVerify(cudaStream_t stream, const std::byte* base, size_t offset, const PatternSpec& spec,
                         Tally* tally);
cudaError_t launchCopy(cudaStream_t stream, std::byte* target, const std::byte* source, size_t bytes);

}  // namespace ncclprobe::collectives
