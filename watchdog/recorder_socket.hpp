#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/descriptor.hpp"
#include "base/environment.hpp"

namespace ncclprobe::watchdog {

/// Where the recorders in a job's processes hand over their memory. It is an abstract Unix socket: it needs no file.
class RecorderSocket {
 public:
  /// Throws ErrorKind::System.
  RecorderSocket();

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int descriptor() const { return socket_.get(); }

  struct Caller {
    int pid = 0;
    Descriptor link;
    Descriptor memory;  ///< None if the process could not make any.
  };
  /// The next process of our own user that waits, if any.
  std::optional<Caller> accept();

 private:
  std::string name_;
  Descriptor socket_;
};

/// Adds the variables that load the recorder into a job, and that tell it the socket of `watch`.
Environment withRecorder(Environment environment, const std::filesystem::path& library, const std::string& socket,
                         bool asProfiler);

}  // namespace ncclprobe::watchdog
