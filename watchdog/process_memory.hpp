#pragma once

#include <fcntl.h>

#include <cstdint>
#include <string>

#include "base/descriptor.hpp"
#include "base/error.hpp"

namespace ncclprobe::watchdog {

/// Reads the memory of another process, which runs on meanwhile. It cannot write.
class ProcessMemory {
 public:
  /// Throws ErrorKind::System without the right to attach to that process.
  explicit ProcessMemory(int pid)
      : file_(::open(("/proc/" + std::to_string(pid) + "/mem").c_str(), O_RDONLY | O_CLOEXEC)) {
    if (!file_) throw systemError("cannot read the process's memory, which needs the right to ptrace it");
  }

  /// Gives fewer bytes if the rest cannot be read.
  [[nodiscard]] std::string read(uint64_t address, size_t size) const {
    std::string bytes(size, '\0');
    const ssize_t count = pread(file_.get(), bytes.data(), size, static_cast<off_t>(address));
    bytes.resize(count > 0 ? count : 0);
    return bytes;
  }

 private:
  Descriptor file_;
};

}  // namespace ncclprobe::watchdog
