#include "base/background_writer.hpp"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <climits>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <mutex>
#include <string>
#include <thread>

namespace ncclprobe {
namespace {

constexpr Seconds kMoment{0.25};

/// Returns how much of the text is done with. After an error, that is all of it.
size_t writePiece(int fd, std::string_view text) {
  const ssize_t written = ::write(fd, text.data(), std::min<size_t>(text.size(), PIPE_BUF));
  if (written >= 0) return written;
  if (errno != EAGAIN && errno != EINTR) return text.size();
  pollfd writable{fd, POLLOUT, 0};  // Another process that shares the stream has made it non-blocking.
  poll(&writable, 1, -1);
  return 0;
}

/// A thread inherits this mask. It then takes no signal that is meant for the process, and SIGPIPE cannot end us.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

/// A thread runs for as long as there are texts.
struct BackgroundWriter::Backlog {
  std::mutex mutex;
  std::condition_variable emptied;
  std::deque<std::pair<int, std::string>> texts;
  uint64_t bytes_written = 0;
  bool given_up = false;

  void writeAll() {
    std::unique_lock lock(mutex);
    for (; !texts.empty(); texts.pop_front()) {
      const auto& [fd, text] = texts.front();
      for (std::string_view rest = text; !rest.empty();) {
        lock.unlock();
        const size_t bytes = writePiece(fd, rest);
        lock.lock();
        rest.remove_prefix(bytes);
        bytes_written += bytes;
      }
    }
    emptied.notify_all();
  }

  bool awaitEmpty(std::unique_lock<std::mutex>& lock) {
    return emptied.wait_for(lock, kMoment, [&] { return texts.empty(); });
  }
};

BackgroundWriter::BackgroundWriter() : backlog_(std::make_shared<Backlog>()) {}

void BackgroundWriter::write(int fd, std::string_view text) {
  if (text.empty()) return;
  std::unique_lock lock(backlog_->mutex);
  backlog_->texts.emplace_back(fd, text);
  if (backlog_->texts.size() > 1) return;
  try {
    const BlockedSignals blocked;
    std::thread([backlog = backlog_] { backlog->writeAll(); }).detach();
  } catch (const std::system_error&) {
    lock.unlock();
    return backlog_->writeAll();  // There is no thread to be had, and the text may say just that.
  }
  backlog_->awaitEmpty(lock);
}

/// It counts its waits and does not read the clock, so that the time in which we are suspended does not count.
void BackgroundWriter::drain(Seconds patience) {
  std::unique_lock lock(backlog_->mutex);
  for (Seconds idle{0}; !backlog_->given_up; backlog_->given_up = idle >= patience) {
    const uint64_t before = backlog_->bytes_written;
    if (backlog_->awaitEmpty(lock)) return;
    idle = backlog_->bytes_written == before ? idle + kMoment : Seconds(0);
  }
}

}  // namespace ncclprobe
