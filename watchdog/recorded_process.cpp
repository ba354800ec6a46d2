#include "watchdog/recorded_process.hpp"

#include <algorithm>
#include <cstring>

namespace ncclprobe::watchdog {
namespace {

using recorder::Header;

constexpr size_t kMostPauses = 1000;

/// It reads rather than maps the memory, so that nothing the job does to it can cause a fault here.
Header readHeader(const Descriptor& memory) {
  Header header{};
  return pread(memory.get(), &header, sizeof header, 0) == sizeof header ? header : Header{};
}

/// Copies the header and the used part of each table.
std::string compactCopy(const Descriptor& memory, Header header) {
  std::string bytes(sizeof header, '\0');
  const auto append = [&](recorder::Table& table, size_t entrySize, uint32_t most) {
    const size_t start = bytes.size();
    const size_t size = std::min(table.used, most) * entrySize;
    bytes.resize(start + size);
    bytes.resize(start + std::max<ssize_t>(pread(memory.get(), bytes.data() + start, size, table.offset), 0));
    table.offset = static_cast<uint32_t>(start);
  };
  append(header.communicators, sizeof(recorder::CommunicatorEntry), recorder::kMostCommunicators);
  append(header.peers, sizeof(recorder::PeerEntry), recorder::kMostPeers);
  append(header.ring, sizeof(recorder::CallEntry), recorder::kRingCalls);
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

}  // namespace

double wallTime() { return Seconds(std::chrono::system_clock::now().time_since_epoch()).count(); }

RecordedProcess::RecordedProcess(int pid, int number, Descriptor link, Descriptor memory)
    : link_(std::move(link)), memory_(std::move(memory)), notes_{.pid = pid, .record = number} {}

bool RecordedProcess::refresh(Seconds elapsed) {
  if (gone()) return false;
  const Header before = std::exchange(header_, readHeader(memory_));
  notes_.snapshot_time = wallTime();
  quiet_ = header_.progress == before.progress;
  if (quiet_) {
    if (header_.outstanding > 0) notes_.waited += elapsed.count();
    return false;
  }
  const bool resumed = std::exchange(notes_.stalled, false);
  if (resumed && notes_.pauses.size() < kMostPauses) {
    const double start = static_cast<double>(before.progress_time) / 1e9;
    notes_.pauses.push_back({start, notes_.snapshot_time - start});
  }
  notes_.waited = nextAlarm_ = 0;
  notes_.native_stack.reset();
  notes_.python_stack.clear();
  reported_ = false;
  return resumed;
}

void RecordedProcess::markGone() {
  last_ = snapshot();
  quiet_ = true;
  link_ = {};
  memory_ = {};
}

std::string RecordedProcess::snapshot() const {
  if (gone()) return last_;
  constexpr int kTries = 3;
  for (int attempt = 1;; ++attempt) {
    const Header header = readHeader(memory_);
    std::string bytes = compactCopy(memory_, header);
    if (attempt == kTries || readHeader(memory_).progress == header.progress) return bytes;
  }
}

}  // namespace ncclprobe::watchdog
