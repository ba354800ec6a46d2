#pragma once

#include <unordered_map>

#include "recorder/format.hpp"

namespace ncclprobe::recorder {

struct Arguments {
  Function kind = Function::Other;
  uint64_t count = 0;
  int type = kNotSeen;
  int op = kNotSeen;
  int peer = -1;
  void* stream = nullptr;
  bool before_launch = true;  ///< The job's own thread is making the call, and has put nothing on the stream for it.
};

/// Holds what is needed to end a call, even after the ring has overwritten it.
struct CallId {
  uint64_t number = 0;
  uint16_t communicator = 0;
  bool collective = false;
};

/// Writes the record. The caller must hold the recorder's lock.
class RecordWriter {
 public:
  explicit RecordWriter(SharedRecord& memory) : memory_(memory) {}

  [[nodiscard]] Header& header() { return memory_.header; }
  [[nodiscard]] CommunicatorEntry& communicator(int index) { return memory_.communicators[index]; }

  /// Returns its index, or -1 if the table is full.
  int beginCreation(const CommunicatorEntry& entry);
  void endCreation(int index, Creation phase);

  CallId beginCall(int index, const Arguments& arguments, uint64_t group);
  /// Completes a send or receive that began without its peer.
  void setPeer(uint64_t number, int peer);
  void markReturned(CallId call);
  void markHeldBack(CallId call, bool held);
  void endCall(CallId call, CallState state);

 private:
  CallEntry* find(uint64_t number);
  uint64_t countTransfer(const CallEntry& call);
  uint64_t countCollective(const CallEntry& call);
  uint64_t noteProgress();

  SharedRecord& memory_;
  std::unordered_map<uint64_t, PeerEntry*> peers_;
};

}  // namespace ncclprobe::recorder
