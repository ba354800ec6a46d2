#include "recorder/job_memory.hpp"

#include <fcntl.h>
#include <sys/syscall.h>

#include <array>

#include "base/descriptor.hpp"

namespace ncclprobe::recorder {

/// The kernel does the reading, through a pipe, because containers often forbid process_vm_readv.
std::optional<uint64_t> peekWord(const void* address) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return std::nullopt;
  const Descriptor out(ends[0]);
  const Descriptor in(ends[1]);
  uint64_t word = 0;
  // A job's AddressSanitizer would check the address if it went through the C library's write().
  if (syscall(SYS_write, in.get(), address, sizeof word) != sizeof word) return std::nullopt;
  return read(out.get(), &word, sizeof word) == sizeof word ? std::optional(word) : std::nullopt;
}

}  // namespace ncclprobe::recorder
