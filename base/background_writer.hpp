#pragma once

#include <memory>
#include <string_view>

#include "base/clock.hpp"

namespace ncclprobe {

/// Writes texts in order, on a thread of its own, so that a reader who has stopped cannot stop the caller.
/// Copies share one backlog.
class BackgroundWriter {
 public:
  BackgroundWriter();

  /// Waits a moment for the text to be written, unless older text still waits. A text that cannot be written is lost.
  void write(int fd, std::string_view text);
  /// Waits until all is written. It gives up, for good, when the reader has taken nothing for as long as `patience`.
  void drain(Seconds patience);

 private:
  struct Backlog;
  std::shared_ptr<Backlog> backlog_;  ///< A thread that is stuck in a write keeps it alive.
};

}  // namespace ncclprobe
