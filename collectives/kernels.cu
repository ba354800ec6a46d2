#include <algorithm>

#include "collectives/kernels.hpp"

namespace ncclprobe::collectives {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned kVectorBytes = 16;

template <typename Word>
struct alignas(kVectorBytes) Vector {
  static constexpr int kLanes = kVectorBytes / sizeof(Word);
  /// Several loads in flight hide the memory's latency; narrow types have arithmetic enough for that.
  static constexpr int kPerThread = sizeof(Word) >= 4 ? 4 : sizeof(Word);

  Word lanes[kLanes];
};

/// Whatever the type, whole vectors are flipped and compared as four words.
using Bits = Vector<uint32_t>;

/// A run of elements as aligned vectors, with a few loose elements at each end.
struct Run {
  uint64_t first;  ///< The pattern's index of element 0.
  uint64_t vectors;
  unsigned head;
  unsigned loose;  ///< Head and tail together.
};

template <typename Word>
Run runOf(const std::byte* start, const PatternSpec& spec) {
  const uint64_t gap = (kVectorBytes - reinterpret_cast<uintptr_t>(start) % kVectorBytes) % kVectorBytes;
  const uint64_t head = std::min<uint64_t>(gap / sizeof(Word), spec.count);
  const uint64_t vectors = (spec.count - head) / Vector<Word>::kLanes;
  return {spec.first, vectors, static_cast<unsigned>(head),
          static_cast<unsigned>(spec.count - vectors * Vector<Word>::kLanes)};
}

template <typename Word>
unsigned blocksFor(uint64_t vectors) {
  constexpr uint64_t kPerBlock = kThreads * Vector<Word>::kPerThread;
  return static_cast<unsigned>(std::max<uint64_t>((vectors + kPerBlock - 1) / kPerBlock, 1));
}

template <typename Word>
__device__ __forceinline__ uint64_t vectorOfThread(int turn) {
  return (uint64_t{blockIdx.x} * Vector<Word>::kPerThread + turn) * kThreads + threadIdx.x;
}

__device__ __forceinline__ bool hasLooseElement(const Run& run) { return blockIdx.x == 0 && threadIdx.x < run.loose; }

template <typename Word>
__device__ __forceinline__ uint64_t looseElement(const Run& run) {
  return threadIdx.x + (threadIdx.x < run.head ? 0 : run.vectors * Vector<Word>::kLanes);
}

template <typename Word>
__global__ void __launch_bounds__(kThreads) writeKernel(Word* target, Run run, Pattern pattern, uint64_t flip) {
  using Chunk = Vector<Word>;
#pragma unroll
  for (int turn = 0; turn < Chunk::kPerThread; ++turn) {
    const uint64_t vector = vectorOfThread<Word>(turn);
    if (vector >= run.vectors) break;
    Chunk chunk;
    elementsAt<Word, Chunk::kLanes>(pattern, run.first + run.head + vector * Chunk::kLanes, chunk.lanes);
    auto bits = sameBits<Bits>(chunk);
#pragma unroll
    for (uint32_t& word : bits.lanes) word ^= static_cast<uint32_t>(flip);
    reinterpret_cast<Bits*>(target + run.head)[vector] = bits;
  }
  if (hasLooseElement(run)) {
    const uint64_t element = looseElement<Word>(run);
    target[element] = elementAt<Word>(pattern, run.first + element) ^ static_cast<Word>(flip);
  }
}

__device__ __noinline__ void record(Tally* tally, unsigned wrong, uint64_t offset, DataType type, uint64_t expected,
                                    uint64_t found) {
  constexpr uint64_t kPieceMask = (1U << Tally::kPieceBits) - 1;
  atomicAdd(&tally->wrong, static_cast<unsigned long long>(wrong));
  const unsigned long long place = offset << Tally::kPieceBits;
  if (place > *static_cast<volatile unsigned long long*>(&tally->first[Tally::kType])) return;
  for (int piece = 0; piece < Tally::kPiecesPerValue; ++piece) {
    atomicMin(&tally->first[Tally::kExpected + piece], place | ((expected >> piece * Tally::kPieceBits) & kPieceMask));
    atomicMin(&tally->first[Tally::kFound + piece], place | ((found >> piece * Tally::kPieceBits) & kPieceMask));
  }
  atomicMin(&tally->first[Tally::kType], place | static_cast<unsigned>(type));
}

/// One thread's wrong elements.
template <typename Word>
struct Findings {
  unsigned wrong = 0;
  uint64_t element = ~uint64_t{0};
  Word expected = 0;
  Word found = 0;

  __device__ __forceinline__ void compare(uint64_t at, Word wanted, Word seen) {
    if (wanted == seen) return;
    ++wrong;
    if (at > element) return;
    element = at;
    expected = wanted;
    found = seen;
  }
};

template <typename Word>
__global__ void __launch_bounds__(kThreads)
    verifyKernel(const Word* source, uint64_t offset, Run run, Pattern pattern, Tally* tally) {
  using Chunk = Vector<Word>;
  Bits found[Chunk::kPerThread];
#pragma unroll
  for (int turn = 0; turn < Chunk::kPerThread; ++turn) {
    const uint64_t vector = vectorOfThread<Word>(turn);
    if (vector < run.vectors) found[turn] = reinterpret_cast<const Bits*>(source + run.head)[vector];
  }
  Findings<Word> findings;
#pragma unroll
  for (int turn = 0; turn < Chunk::kPerThread; ++turn) {
    const uint64_t vector = vectorOfThread<Word>(turn);
    if (vector >= run.vectors) break;
    const uint64_t element = run.head + vector * Chunk::kLanes;
    Chunk expected;
    elementsAt<Word, Chunk::kLanes>(pattern, run.first + element, expected.lanes);
    const auto wanted = sameBits<Bits>(expected);
    uint32_t difference = 0;
#pragma unroll
    for (int word = 0; word < Bits::kLanes; ++word) difference |= wanted.lanes[word] ^ found[turn].lanes[word];
    if (__builtin_expect(difference == 0, 1)) continue;
    const auto seen = sameBits<Chunk>(found[turn]);
#pragma unroll
    for (int lane = 0; lane < Chunk::kLanes; ++lane) {
      findings.compare(element + lane, expected.lanes[lane], seen.lanes[lane]);
    }
  }
  if (hasLooseElement(run)) {
    const uint64_t element = looseElement<Word>(run);
    findings.compare(element, elementAt<Word>(pattern, run.first + element), source[element]);
  }
  if (findings.wrong > 0) {
    record(tally, findings.wrong, offset + findings.element * sizeof(Word), pattern.type, findings.expected,
           findings.found);
  }
}

/// Copies `vectors` aligned vectors, and whatever is left of `bytes` one at a time.
__global__ void __launch_bounds__(kThreads)
    copyKernel(std::byte* __restrict__ target, const std::byte* __restrict__ source, uint64_t vectors, uint64_t bytes) {
  using Chunk = Bits;
  Chunk chunks[Chunk::kPerThread];
#pragma unroll
  for (int turn = 0; turn < Chunk::kPerThread; ++turn) {
    const uint64_t vector = vectorOfThread<uint32_t>(turn);
    if (vector < vectors) chunks[turn] = reinterpret_cast<const Chunk*>(source)[vector];
  }
#pragma unroll
  for (int turn = 0; turn < Chunk::kPerThread; ++turn) {
    const uint64_t vector = vectorOfThread<uint32_t>(turn);
    if (vector < vectors) reinterpret_cast<Chunk*>(target)[vector] = chunks[turn];
  }
  const uint64_t thread = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  for (uint64_t at = vectors * kVectorBytes + thread; at < bytes; at += uint64_t{gridDim.x} * kThreads) {
    target[at] = source[at];
  }
}

/// Calls `launch` with a zero as wide as an element, the bytes before a part, and the part.
template <typename Launch>
void forEachLap(const PatternSpec& spec, Launch launch) {
  PatternSpec lap = spec;
  for (uint64_t done = 0; done < spec.count; done += lap.count) {
    lap.first = spec.first + done;
    lap.count = std::min(spec.count - done, kLapElements - lap.first % kLapElements);
    withWord(spec.type, [&](auto word) { launch(word, done * sizeof word, lap); });
  }
}

template <typename Kernel>
void load(Kernel* kernel, cudaError_t& status) {
  cudaFuncAttributes attributes;
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, kernel);
}

}  // namespace

cudaError_t loadKernels() {
  cudaError_t status = cudaSuccess;
  load(copyKernel, status);
  for (DataType type : {DataType::Uint8, DataType::Half, DataType::Uint32, DataType::Uint64}) {
    withWord(type, [&](auto word) {
      load(writeKernel<decltype(word)>, status);
      load(verifyKernel<decltype(word)>, status);
    });
  }
  return status;
}

cudaError_t launchWrite(cudaStream_t stream, std::byte* target, const PatternSpec& spec, bool complement) {
  forEachLap(spec, [&](auto word, size_t skipped, const PatternSpec& lap) {
    using Word = decltype(word);
    const Run run = runOf<Word>(target + skipped, lap);
    writeKernel<Word><<<blocksFor<Word>(run.vectors), kThreads, 0, stream>>>(
        reinterpret_cast<Word*>(target + skipped), run, makePattern(lap), complement ? ~uint64_t{0} : 0);
  });
  return cudaGetLastError();
}

cudaError_t launchVerify(cudaStream_t stream, const std::byte* base, size_t offset, const PatternSpec& spec,
                         Tally* tally) {
  forEachLap(spec, [&](auto word, size_t skipped, const PatternSpec& lap) {
    using Word = decltype(word);
    const size_t at = offset + skipped;
    const Run run = runOf<Word>(base + at, lap);
    verifyKernel<Word><<<blocksFor<Word>(run.vectors), kThreads, 0, stream>>>(reinterpret_cast<const Word*>(base + at),
                                                                              at, run, makePattern(lap), tally);
  });
  return cudaGetLastError();
}

cudaError_t launchCopy(cudaStream_t stream, std::byte* target, const std::byte* source, size_t bytes) {
  const bool aligned = (reinterpret_cast<uintptr_t>(target) | reinterpret_cast<uintptr_t>(source)) % kVectorBytes == 0;
  const uint64_t vectors = bytes / kVectorBytes;
  copyKernel<<<blocksFor<uint32_t>(vectors), kThreads, 0, stream>>>(target, source, aligned ? vectors : 0, bytes);
  return cudaGetLastError();
}

}  // namespace ncclprobe::collectives
