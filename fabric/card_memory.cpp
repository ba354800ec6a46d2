#include "fabric/card_memory.hpp"

#include <linux/mempolicy.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <limits>

#include "base/error.hpp"

namespace ncclprobe::fabric {

CardMemory allocateNear(int numaNode, size_t bytes) {
  constexpr int kMaskBits = std::numeric_limits<unsigned long>::digits;
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw Error(ErrorKind::System, systemError("mmap").what());
  if (numaNode >= 0 && numaNode < kMaskBits) {
    const unsigned long nodes = 1UL << numaNode;
    ::syscall(SYS_mbind, pages, bytes, MPOL_PREFERRED, &nodes, kMaskBits + 1, 0);
  }
  return {static_cast<std::byte*>(pages), [bytes](std::byte* start) { ::munmap(start, bytes); }};
}

}  // namespace ncclprobe::fabric
