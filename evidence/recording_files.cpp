#include "evidence/recording_files.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <ctime>

#include "base/descriptor.hpp"
#include "base/environment.hpp"
#include "base/files.hpp"
#include "schema/watcher_notes.hpp"

namespace ncclprobe::evidence {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostRecordingBytes = 64 << 20;
constexpr time_t kSilenceSeconds = 60;

using recorder::CallEntry;
using recorder::Checkpoint;
using recorder::CommunicatorEntry;

constexpr int kLargestWorld = 1 << 20;

double seconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }
Error damaged() { return {ErrorKind::Input, "it is damaged"}; }

/// Reads a table, or as much of it as the bytes hold.
template <typename Entry>
std::vector<Entry> entriesOf(std::string_view bytes, recorder::Table table, uint32_t most) {
  bytes.remove_prefix(std::min<size_t>(table.offset, bytes.size()));
  std::vector<Entry> entries(std::min<size_t>({table.used, most, bytes.size() / sizeof(Entry)}));
  if (!entries.empty()) std::memcpy(entries.data(), bytes.data(), entries.size() * sizeof(Entry));
  return entries;
}

Membership membershipOf(const CommunicatorEntry& entry, int index) {
  if (entry.parent >= index || entry.phase > Creation::Failed) throw damaged();
  // NCCL refuses such a rank, so the record is sound but the communicator is not.
  const bool placed = entry.rank >= 0 && entry.rank < entry.size && entry.size <= kLargestWorld;
  Membership membership{.id = placed ? fmt::format("{:016x}", entry.id) : "",
                        .rank = placed ? entry.rank : -1,
                        .size = placed ? entry.size : 0,
                        .colour = entry.colour,
                        .key = entry.key,
                        .creation = entry.phase,
                        .time = seconds(entry.time),
                        .closed = entry.closed != 0,
                        .issued = entry.issued,
                        .completed = std::min(entry.completed, entry.issued)};
  if (entry.parent >= 0) membership.parent = entry.parent;
  const auto keep = [&](const Checkpoint& point) {
    if (point.check == point.expectedCheck()) membership.hashes[point.sequence] = point.hash;
  };
  std::ranges::for_each(entry.checkpoints, keep);
  keep(entry.latest);
  return membership;
}

/// If a later call has completed, the job is no longer waiting for one that was abandoned.
Call callOf(const CallEntry& entry, bool laterCallCompleted) {
  Call call{.communicator = entry.communicator,
            .sequence = entry.sequence,
            .function = entry.kind,
            .count = entry.count,
            .peer = entry.peer,
            .group = entry.group,
            .stream = entry.stream,
            .time = seconds(entry.time),
            .finish_time = seconds(entry.finish_time),
            .held_back = entry.held_back != 0 && entry.state == CallState::Returned};
  if (entry.type < namesOf(DataType{}).size()) call.type = static_cast<DataType>(entry.type);
  if (entry.op < namesOf(ReduceOp{}).size()) call.op = static_cast<ReduceOp>(entry.op);
  if (entry.state <= CallState::Unknown) call.state = entry.state;
  if (entry.state == CallState::Captured) call.note = "captured in a CUDA graph";
  if (entry.state == CallState::Refused) call.note = "refused by NCCL";
  if (entry.state == CallState::Abandoned) call.note = "failed or aborted";
  if (entry.state == CallState::Abandoned && !laterCallCompleted) call.state = CallState::Returned;
  return call;
}

/// Gives the newest unbroken run of calls. A copy that was taken while the job ran has lost its oldest ones.
std::vector<CallEntry> intactCalls(std::string_view bytes, const recorder::Header& header) {
  const auto ring = entriesOf<CallEntry>(bytes, header.ring, recorder::kRingCalls);
  std::vector<CallEntry> calls;
  for (uint64_t number = header.calls; number > 0; --number) {
    const size_t slot = (number - 1) % recorder::kRingCalls;
    if (slot >= ring.size()) break;
    const CallEntry& entry = ring[slot];
    if (entry.number != number || entry.check != entry.expectedCheck() || entry.kind > Function::Other ||
        entry.communicator >= header.communicators.used) {
      break;
    }
    calls.push_back(entry);
  }
  return calls;
}

void addCalls(const std::vector<CallEntry>& newestFirst, ProcessCalls& process) {
  bool laterCallCompleted = false;
  std::vector<bool> waiting(process.memberships.size());
  for (const CallEntry& entry : newestFirst) {
    Call call = callOf(entry, laterCallCompleted);
    laterCallCompleted |= entry.state == CallState::Completed;
    if (call.peer < -1 || call.peer >= process.memberships[call.communicator].size) call.peer = -1;
    if (call.outstanding()) waiting[call.communicator] = true;
    process.calls.push_back(std::move(call));
  }
  std::ranges::reverse(process.calls);
  for (size_t i = 0; i < waiting.size(); ++i) {
    Membership& membership = process.memberships[i];
    if (membership.closed && laterCallCompleted && !waiting[i]) membership.completed = membership.issued;
  }
}

}  // namespace

fs::path WatcherFiles::record(int number) const { return folder / fmt::format("{}.{}.calls", name, number); }

bool WatcherFiles::running() const {
  const Descriptor file(open(lock().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return false;
  const bool free = flock(file.get(), LOCK_SH | LOCK_NB) == 0;
  if (!free && errno == EWOULDBLOCK) return true;
  // Many shared file systems keep locks within each host, or have none. The file names its host.
  std::array<char, 256> host{};
  if (read(file.get(), host.data(), host.size() - 1) < 0 || (free && host.data() == thisHost())) return false;
  return std::time(nullptr) - status.st_mtime < kSilenceSeconds;
}

WatcherNotes WatcherFiles::readNotes() const { return parseNotes(readRegularFile(notes(), kMostRecordingBytes)); }

std::string WatcherFiles::readRecord(int number) const { return readRegularFile(record(number), kMostRecordingBytes); }

std::vector<WatcherFiles> watchersIn(const fs::path& folder) {
  std::vector<WatcherFiles> watchers;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().extension() == ".watch") watchers.push_back({folder, entry->path().stem().string()});
  }
  std::ranges::sort(watchers, {}, &WatcherFiles::name);
  return watchers;
}

Record parseRecord(std::string_view bytes) {
  const auto headers = entriesOf<recorder::Header>(bytes, {0, 1}, 1);
  if (headers.empty() || headers[0].magic != recorder::kMagic) throw damaged();
  Record record{headers[0]};
  // The launcher's variables may hold anything, and the world size decides the size of later tables.
  if (record.header.world_size > kLargestWorld) record.header.world_size = -1;
  const recorder::Header& header = record.header;
  checkRecordingVersion(header.version);

  const auto communicators = entriesOf<CommunicatorEntry>(bytes, header.communicators, recorder::kMostCommunicators);
  const auto peers = entriesOf<recorder::PeerEntry>(bytes, header.peers, recorder::kMostPeers);
  if (communicators.size() != header.communicators.used || peers.size() != header.peers.used) throw damaged();
  ProcessCalls& process = record.process;
  for (const CommunicatorEntry& entry : communicators) {
    process.memberships.push_back(membershipOf(entry, static_cast<int>(process.memberships.size())));
  }
  for (const recorder::PeerEntry& entry : peers) {
    if (entry.communicator >= communicators.size()) continue;
    Membership& membership = process.memberships[entry.communicator];
    if (entry.peer >= 0 && entry.peer < membership.size)
      membership.transfers[entry.peer] = {entry.sends, entry.receives};
  }
  const std::vector<CallEntry> calls = intactCalls(bytes, header);
  record.damaged = calls.size() < std::min<uint64_t>(header.calls, recorder::kRingCalls / 2);
  addCalls(calls, process);

  const bool byProfiler = !communicators.empty() && std::ranges::all_of(communicators, &CommunicatorEntry::by_profiler);
  process.source = byProfiler ? CallSource::Profiler : CallSource::Recorder;
  // The plugin has recorded the calls that the preload could not place.
  if (std::ranges::any_of(communicators, &CommunicatorEntry::by_profiler)) record.header.unrecorded = 0;
  process.progress_time = seconds(header.progress_time);
  process.captured_calls = header.captured;
  return record;
}

}  // namespace ncclprobe::evidence
