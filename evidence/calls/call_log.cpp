#include "evidence/calls/call_log.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "evidence/fields.hpp"

namespace ncclprobe::evidence {
namespace {

// These limits are for all processes together. Each can always keep kLeastKept calls, and hashes per communicator.
constexpr size_t kMostCalls = 1 << 17;
constexpr size_t kMostHashes = 1 << 18;
constexpr size_t kMostPeers = 1 << 20;
constexpr size_t kMostTracks = 1 << 17;
constexpr size_t kLeastKept = 4;
constexpr size_t kMostHashesPerTrack = 512;
constexpr size_t kMostTracksPerProcess = 1024;

template <typename Tracks>
std::optional<size_t> latestAt(const Tracks& tracks, uint64_t pointer) {
  for (size_t track = tracks.size(); track > 0; --track) {
    if (tracks[track - 1].pointer == pointer) return track - 1;
  }
  return std::nullopt;
}

/// Some releases print no commId for a split's children, so the split's number and color identify them.
std::optional<std::string> partIn(std::string_view message) {
  auto count = numberAfter(message, " splitCount ");
  if (!count) count = numberAfter(message, " childCount ");
  if (!count) return std::nullopt;
  return fmt::format("/{}.{}", *count, numberAfter(message, " color ").value_or(0));
}

}  // namespace

CallLog::Process* CallLog::find(std::string_view name) {
  const auto number = names_.find(name);
  return number ? &processes_[*number] : nullptr;
}

void CallLog::readInfo(const Line& line, std::string_view process) {
  if (process.empty() || !(begins(line.message, "comm 0x") || begins(line.message, "ncclComm"))) return;
  const size_t end = line.message.find("COMPLETE");
  const auto pointer = end == std::string_view::npos ? std::nullopt : pointerIn(after(line.message, "comm "));
  if (!pointer) return;
  const bool init = line.message.substr(0, end).ends_with("Init ");
  if (init && tracks_ < kMostTracks) return join(line, process, *pointer);
  Process* known = find(process);
  const auto track = known != nullptr ? latestAt(known->tracks, *pointer) : std::nullopt;
  if (!track) return;
  known->memberships[*track].closed = true;
  known->tracks[*track].pointer = 0;
}

void CallLog::join(const Line& line, std::string_view name, uint64_t pointer) {
  const int rank = numberAfter(line.message, " rank ").value_or(-1);
  const int size = numberAfter(line.message, " nranks ").value_or(0);
  if (rank < 0 || rank >= size || size > kMostRanks) return;
  Process* process = find(name);
  if (process == nullptr) {
    if (!names_.add(name)) return;
    process = &processes_.emplace_back(Process{.share = kMostCalls, .rank = line.rank});
  }
  // The new communicator may reuse the address of an earlier one, whose calls then end here.
  if (const auto earlier = latestAt(process->tracks, pointer)) process->tracks[*earlier].pointer = 0;
  Membership membership{.rank = rank, .size = size};
  if (const auto part = partIn(line.message)) {
    membership.parent = latestAt(process->tracks, pointerIn(after(line.message, " parent ")).value_or(1));
    if (membership.parent) membership.id = process->memberships[*membership.parent].id + *part;
  } else if (const auto id = pointerIn(after(line.message, " commId "))) {
    // With NCCL_COMM_ID, all communicators have one id.
    membership.id = fmt::format("{:x}", *id);
    const auto uses = std::ranges::count_if(process->memberships, [&](const Membership& earlier) {
      return !earlier.parent && earlier.rank == rank && upTo(earlier.id, "#") == membership.id;
    });
    if (uses > 0) membership.id += fmt::format("#{}", uses + 1);
  }
  constexpr size_t kMostIdBytes = 100;
  if (membership.id.empty() || membership.id.size() > kMostIdBytes || process->tracks.size() == kMostTracksPerProcess) {
    return;
  }
  ++tracks_;
  process->share = std::clamp(kMostHashes / size, kLeastKept, process->share);
  process->tracks.push_back({.pointer = pointer});
  process->memberships.push_back(std::move(membership));
}

void CallLog::readCall(const Line& line, std::string_view name) {
  anyCall_ = true;
  if (tracks_ == 0) unnamed_.read(line, name);
  Process* process = tracks_ == 0 ? nullptr : find(name);
  const std::optional<CollLine> call = process != nullptr ? parseCollLine(line.message) : std::nullopt;
  if (process != nullptr && !call) {
    for (Track& track : process->tracks) track.broken = true;
  }
  const auto number = call ? latestAt(process->tracks, call->pointer) : std::nullopt;
  anyUnfollowed_ |= !number;
  if (!number) return;
  Track& track = process->tracks[*number];
  // opCount is not the call's number, but it exceeds the number of lines only if some calls were not logged.
  track.broken |= call->op_count > track.lines++;
  if (track.broken || call->function == Function::Other) return;
  const uint64_t sequence = count(*process, *number, *call);
  track.broken = sequence == 0;
  if (files_.empty() || files_.back() != line.file) files_.emplace_back(line.file);
  if (track.broken) return;
  remember(*process, {sequence, call->count, line.number, call->peer, static_cast<uint32_t>(files_.size() - 1),
                      static_cast<uint16_t>(*number), call->function, call->type, call->op});
}

uint64_t CallLog::count(Process& process, size_t number, const CollLine& call) {
  if (isTransfer(call.function)) {
    std::map<int, Transfers>& transfers = process.memberships[number].transfers;
    if (peers_ == kMostPeers && !transfers.contains(call.peer)) return 0;
    const auto [counts, added] = transfers.try_emplace(call.peer);
    peers_ += added ? 1 : 0;
    return ++(call.function == Function::Send ? counts->second.sends : counts->second.receives);
  }
  Track& track = process.tracks[number];
  track.hash = extendHash(track.hash, call.call());
  if ((++track.issued & (track.stride - 1)) == 0) keepHash(track, process.share);
  return track.issued;
}

/// When a communicator has too many hashes, every other one is dropped.
void CallLog::keepHash(Track& track, size_t share) {
  std::vector<uint64_t>& hashes = track.hashes;
  if (hashes.empty()) hashes.reserve(kLeastKept);
  hashes.push_back(track.hash);
  if (hashes.size() < (++hashes_ < kMostHashes ? std::min(share, kMostHashesPerTrack) : kLeastKept)) return;
  const size_t kept = hashes.size() / 2;
  for (size_t at = 0; at < kept; ++at) hashes[at] = hashes[2 * at + 1];
  hashes_ -= hashes.size() - kept;
  hashes.resize(kept);
  track.stride *= 2;
}

void CallLog::remember(Process& process, const Recent& call) {
  const size_t size = process.window.size();
  if (size < kLeastKept || (process.oldest == 0 && size < process.share && calls_ < kMostCalls)) {
    if (size == 0) process.window.reserve(kLeastKept);
    process.window.push_back(call);
    ++calls_;
    return;
  }
  process.window[process.oldest] = call;
  process.oldest = process.oldest + 1 == size ? 0 : process.oldest + 1;
}

ProcessCalls CallLog::recordOf(Process& process) const {
  const std::string& name = names_[&process - processes_.data()];
  ProcessCalls record{.host = std::string(upTo(name, ":")),
                      .pid = numberAfter(name, ":").value_or(0),
                      .rank = process.rank < 0 ? std::nullopt : std::optional(process.rank),
                      .source = CallSource::CollLines,
                      .memberships = std::move(process.memberships)};
  for (size_t number = 0; number < process.tracks.size(); ++number) {
    const Track& track = process.tracks[number];
    Membership& membership = record.memberships[number];
    membership.issued = track.issued;
    // A process without any COLL line may have run with other log settings.
    membership.to_end = !track.broken && !process.window.empty();
    for (size_t at = 0; at < track.hashes.size(); ++at) membership.hashes[(at + 1) * track.stride] = track.hashes[at];
    if (track.issued > 0) membership.hashes[track.issued] = track.hash;
  }
  record.calls.reserve(process.window.size());
  for (size_t at = 0; at < process.window.size(); ++at) {
    const Recent& recent = process.window[(process.oldest + at) % process.window.size()];
    Call& call = record.calls.emplace_back(
        CollLine{0, recent.count, 0, recent.peer, recent.function, recent.type, recent.op}.call());
    call.communicator = recent.track;
    call.sequence = recent.sequence;
    const std::string_view file = files_[recent.file];
    call.note = fmt::format("at {}:{}", file.substr(file.rfind('/') + 1), recent.line);
  }
  process.window = std::vector<Recent>();
  return record;
}

void CallLog::addTo(JobCalls& job) && {
  if (!anyCall_ || (tracks_ == 0 && unnamed_.addTo(job))) return;
  bool anyBroken = false;
  for (Process& process : processes_) {
    anyBroken |= std::ranges::any_of(process.tracks, &Track::broken);
    job.processes.push_back(recordOf(process));
  }
  if (anyBroken)
    job.unseen.emplace_back("some COLL lines are missing or damaged, and calls after them were not compared");
  if (anyUnfollowed_ && !anyBroken) {
    job.unseen.emplace_back(
        "some COLL lines were not compared, because the log lacks their communicator's init; log from the job's start, "
        "with NCCL_DEBUG_SUBSYS=INIT,COLL");
  }
}

}  // namespace ncclprobe::evidence
