#pragma once

#include <string>

#include "base/clock.hpp"
#include "base/descriptor.hpp"
#include "model/watcher.hpp"
#include "recorder/format.hpp"

namespace ncclprobe::watchdog {

/// Gives the seconds since 1970.
double wallTime();

/// A process of the user's job, seen through the memory that its recorder writes.
class RecordedProcess {
 public:
  RecordedProcess(int pid, int number, Descriptor link, Descriptor memory);

  /// Gives a socket that closes when the process ends, for poll(). It is -1 after that.
  [[nodiscard]] int link() const { return link_.get(); }
  [[nodiscard]] bool gone() const { return !link_; }
  [[nodiscard]] const recorder::Header& header() const { return header_; }
  [[nodiscard]] ProcessNotes& notes() { return notes_; }
  [[nodiscard]] const ProcessNotes& notes() const { return notes_; }
  /// Tells whether it made no progress between the last two refreshes.
  [[nodiscard]] bool quiet() const { return quiet_; }
  /// Tells whether a hang was reported and it has made no progress since.
  [[nodiscard]] bool reported() const { return reported_; }
  void markReported() { reported_ = true; }
  [[nodiscard]] bool alarmIsDue() const { return !reported_ && notes_.waited >= nextAlarm_; }
  void postponeAlarm(Seconds time) {
    reported_ = false;
    nextAlarm_ = notes_.waited + time.count();
  }

  /// Reads its header again, `elapsed` after the last time. Returns true if a stall has ended.
  bool refresh(Seconds elapsed);
  /// Keeps the last state of its memory.
  void markGone();
  /// Gives the content of its .calls file.
  [[nodiscard]] std::string snapshot() const;

 private:
  Descriptor link_;
  Descriptor memory_;
  recorder::Header header_{};
  ProcessNotes notes_;
  std::string last_;
  bool quiet_ = false;
  bool reported_ = false;
  double nextAlarm_ = 0;
};

}  // namespace ncclprobe::watchdog
