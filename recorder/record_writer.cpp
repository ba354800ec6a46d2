#include "recorder/record_writer.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <ctime>

namespace ncclprobe::recorder {
namespace {

constexpr int kOwnOperator = 5;

/// A reader that sees the new value also sees what was written before it.
template <typename Number>
void publish(Number& field, Number value) {
  std::atomic_ref(field).store(value, std::memory_order_release);
}

/// Whenever the table is full, every second checkpoint goes and the stride doubles.
void keepCheckpoint(CommunicatorEntry& entry) {
  const uint64_t sequence = entry.latest.sequence;
  const uint64_t stride = std::bit_ceil((sequence + kCheckpoints - 1) / kCheckpoints);
  if (stride > 1 && sequence == stride / 2 * kCheckpoints + 1) {
    for (size_t i = 0; i < kCheckpoints / 2; ++i) entry.checkpoints[i] = entry.checkpoints[2 * i + 1];
  }
  if (sequence % stride == 0) entry.checkpoints[sequence / stride - 1] = entry.latest;
}

}  // namespace

uint64_t RecordWriter::noteProgress() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME, &time);
  ++header().progress;
  return header().progress_time = time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

int RecordWriter::beginCreation(const CommunicatorEntry& entry) {
  const uint32_t index = header().communicators.used;
  if (index == kMostCommunicators) {
    header().overflowed = 1;
    return -1;
  }
  memory_.communicators[index] = entry;
  memory_.communicators[index].time = noteProgress();
  ++header().outstanding;
  ++header().creating;
  publish(header().communicators.used, index + 1);
  return static_cast<int>(index);
}

void RecordWriter::endCreation(int index, Creation phase) {
  publish(communicator(index).phase, phase);
  --header().outstanding;
  --header().creating;
  if (phase == Creation::Failed) {
    ++header().failures;
  } else {
    noteProgress();
  }
}

uint64_t RecordWriter::countTransfer(const CallEntry& call) {
  if (call.peer < 0) return 0;
  PeerEntry*& entry = peers_[uint64_t{call.communicator} << 32 | static_cast<uint32_t>(call.peer)];
  if (entry == nullptr) {
    const uint32_t index = header().peers.used;
    if (index == kMostPeers) {
      header().overflowed = 1;
      return 0;
    }
    entry = &(memory_.peers[index] = {call.communicator, call.peer, 0, 0});
    publish(header().peers.used, index + 1);
  }
  return ++(call.kind == Function::Send ? entry->sends : entry->receives);
}

uint64_t RecordWriter::countCollective(const CallEntry& call) {
  CommunicatorEntry& entry = communicator(call.communicator);
  const auto seen = [](uint8_t value) { return value == kNotSeen ? -1 : int{value}; };
  Checkpoint next{++entry.issued, extendHash(entry.latest.hash, static_cast<int>(call.kind), call.count,
                                             seen(call.type), seen(call.op), call.peer)};
  next.check = next.expectedCheck();
  entry.latest = next;
  keepCheckpoint(entry);
  return next.sequence;
}

CallId RecordWriter::beginCall(int index, const Arguments& arguments, uint64_t group) {
  const bool hasOperator = arguments.op != kNotSeen;
  CallEntry call{.number = header().calls + 1,
                 .count = arguments.count,
                 .group = group,
                 .stream = reinterpret_cast<uint64_t>(arguments.stream),
                 .time = noteProgress(),
                 .peer = arguments.peer,
                 .communicator = static_cast<uint16_t>(index),
                 .kind = arguments.kind,
                 .type = static_cast<uint8_t>(std::min<unsigned>(arguments.type, kNotSeen)),
                 .op = hasOperator ? static_cast<uint8_t>(std::min<unsigned>(arguments.op, kOwnOperator)) : kNotSeen,
                 .state = CallState::Called};
  call.sequence = isTransfer(call.kind) ? countTransfer(call) : countCollective(call);
  call.check = call.expectedCheck();
  memory_.ring[(call.number - 1) % kRingCalls] = call;
  ++header().outstanding;
  publish(header().ring.used, static_cast<uint32_t>(std::min<uint64_t>(call.number, kRingCalls)));
  publish(header().calls, call.number);
  return {call.number, call.communicator, !isTransfer(call.kind)};
}

CallEntry* RecordWriter::find(uint64_t number) {
  CallEntry& call = memory_.ring[(number - 1) % kRingCalls];
  return call.number == number ? &call : nullptr;
}

void RecordWriter::setPeer(uint64_t number, int peer) {
  CallEntry* call = find(number);
  if (call == nullptr || call->peer >= 0) return;
  call->peer = peer;
  call->sequence = countTransfer(*call);
  call->check = call->expectedCheck();
}

void RecordWriter::markReturned(CallId call) {
  if (CallEntry* entry = find(call.number)) entry->state = CallState::Returned;
}

void RecordWriter::markHeldBack(CallId call, bool held) {
  if (CallEntry* entry = find(call.number)) entry->held_back = held ? 1 : 0;
}

void RecordWriter::endCall(CallId call, CallState state) {
  CallEntry* entry = find(call.number);
  if (entry != nullptr) entry->state = state;
  --header().outstanding;
  if (state == CallState::Abandoned) {
    ++header().failures;
    return;
  }
  if (state == CallState::Captured) ++header().captured;
  if (call.collective) ++communicator(call.communicator).completed;
  const uint64_t time = noteProgress();
  if (entry != nullptr && state == CallState::Completed) entry->finish_time = time;
}

}  // namespace ncclprobe::recorder
