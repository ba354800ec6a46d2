#include "recorder/recorder.hpp"

#include <algorithm>
#include <utility>

#include "recorder/job_memory.hpp"

namespace ncclprobe::recorder {
namespace {

constexpr int kNoColour = -1;
/// From NCCL 2.21 on, a live communicator begins with this number.
constexpr uint64_t kCommunicatorMagic = 0x0280028002800280;

Handle handleAt(const Handle* place) { return reinterpret_cast<Handle>(peekWord(place).value_or(0)); }

/// NCCL keeps a child's handle null until the child is complete.
bool isUnfilled(const Handle* place) { return peekWord(place) == uint64_t{0}; }

}  // namespace

void Recorder::beginCreation(GroupId group, const CreationRequest& request) {
  Lock lock(mutex_);
  CommunicatorEntry entry{.rank = request.rank, .size = request.size, .parent = -1};
  uint64_t seed = request.seed;
  int user = request.rank;
  if (request.kind != CreationRequest::Kind::Init) {
    const int parent = indexOf(lock, request.parent);
    if (parent < 0) return;
    seed = mixHash(seed, writer_.communicator(parent).id);
    user = writer_.communicator(parent).rank;
    if (request.kind == CreationRequest::Kind::Split) entry.parent = parent;
    entry.colour = request.colour;
    entry.key = request.key;
  }
  // Uses are counted because a parent can be split many times, and NCCL_COMM_ID makes all unique ids equal.
  entry.id = mixHash(mixHash(seed, ++uses_[{seed, user}]), request.colour);
  creations_.reserve(creations_.size() + 1);
  if (const int index = writer_.beginCreation(entry); index >= 0) creations_.push_back({group, index, request});
}

void Recorder::noteInitReturn(GroupId group) {
  const Lock lock(mutex_);
  for (OpenCreation& creation : creations_) {
    if (creation.group == group && creation.request.kind == CreationRequest::Kind::Init && creation.handle == nullptr)
      creation.handle = handleAt(creation.request.result);
  }
}

/// NCCL is asked about the handle only if it is known to be `alive`.
void Recorder::enter(Lock& lock, const OpenCreation& creation, bool alive) {
  indices_[creation.handle] = creation.index;
  const CreationRequest& request = creation.request;
  if (!alive || request.rank_of == nullptr || request.size_of == nullptr) return;
  CommunicatorEntry& entry = writer_.communicator(creation.index);
  lock.unlock();
  request.rank_of(creation.handle, &entry.rank);
  request.size_of(creation.handle, &entry.size);
  lock.lock();
}

template <typename Chosen>
void Recorder::endCreations(Lock& lock, int result, Chosen chosen) {
  for (auto found = creations_.end(); (found = std::ranges::find_if(creations_, chosen)) != creations_.end();) {
    const OpenCreation creation = *found;
    creations_.erase(found);
    if (result == kSuccess && creation.handle != nullptr) {
      enter(lock, creation, true);
    } else {
      writer_.communicator(creation.index).closed = 1;
    }
    writer_.endCreation(creation.index, result == kSuccess ? Creation::Returned : Creation::Failed);
  }
}

/// Ends non-blocking splits and shrinks, and copies their handles. A job may wait for the handle itself and then reuse
/// its place, so what stands there counts only if it points to a communicator, or once the job passes it to NCCL.
template <typename Chosen>
void Recorder::endChildren(Lock& lock, Handle closing, Chosen chosen) {
  const auto ends = [&](const OpenCreation& creation) { return creation.pendingChild() && chosen(creation); };
  for (auto found = creations_.end(); (found = std::ranges::find_if(creations_, ends)) != creations_.end();) {
    OpenCreation child = *found;
    creations_.erase(found);
    child.handle = handleAt(child.request.result);
    if (child.handle != closing && !indices_.contains(child.handle) && peekWord(child.handle) == kCommunicatorMagic) {
      enter(lock, child, true);
    } else {
      unconfirmed_.push_back(child);
    }
    writer_.endCreation(child.index, Creation::Returned);
  }
}

/// The job has passed NCCL a handle that is not known. It may be that of a non-blocking split or shrink.
void Recorder::enterChild(Lock& lock, Handle handle, bool alive) {
  endChildren(lock, alive ? nullptr : handle, [](const OpenCreation& one) { return !isUnfilled(one.request.result); });
  const auto found = std::ranges::find_if(unconfirmed_, [&](const OpenCreation& child) {
    return handle == (child.handle != nullptr ? child.handle : handleAt(child.request.result));
  });
  if (found == unconfirmed_.end() || indices_.contains(handle)) return;
  OpenCreation child = *found;
  unconfirmed_.erase(found);
  child.handle = handle;
  enter(lock, child, alive);
}

/// One event for each communicator is enough, because NCCL makes all streams of a group wait for all of its work.
template <typename Chosen>
void Recorder::endCalls(Lock& lock, int result, Chosen chosen) {
  for (auto found = open_.end(); (found = std::ranges::find_if(open_, chosen)) != open_.end();) {
    const OpenCall first = *found;
    CompletionTracker::RecordedEvent recorded{
        result == kInvalidArgument || result == kInvalidUsage ? CallState::Refused : CallState::Abandoned};
    if (result == kSuccess) recorded = completions_.recordEvent(lock, first.id.communicator, first.stream);
    const auto together = [&](const OpenCall& call) {
      return call.group == first.group && call.id.communicator == first.id.communicator;
    };
    for (const OpenCall& call : open_) {
      if (together(call)) completions_.track(call.id, recorded, first.before);
    }
    if (recorded.state != CallState::Returned) completions_.release(first.id.communicator, first.before);
    std::erase_if(open_, together);
  }
}

/// When the job uses a non-blocking communicator, its creation must have finished, so that is recorded here.
int Recorder::indexOf(Lock& lock, Handle handle) {
  if (handle == nullptr) return -1;
  endChildren(lock, nullptr,
              [&](const OpenCreation& one) { return one.request.parent == handle && !isUnfilled(one.request.result); });
  auto found = indices_.find(handle);
  if (found != indices_.end()) return found->second;
  endCreations(lock, kSuccess, [&](const OpenCreation& one) { return one.deferred && one.handle == handle; });
  if (!indices_.contains(handle)) enterChild(lock, handle, true);
  found = indices_.find(handle);
  return found == indices_.end() ? -1 : found->second;
}

CallId Recorder::beginCall(GroupId group, bool grouped, Handle handle, const Arguments& arguments) {
  Lock lock(mutex_);
  const int index = indexOf(lock, handle);
  if (index < 0) {
    ++writer_.header().unrecorded;
    return {};
  }
  void* graph = seesReplays_ && arguments.before_launch ? completions_.capturingGraph(lock, arguments.stream) : nullptr;
  if (graph == nullptr) return openCall(lock, group, grouped, index, arguments);
  // Until a replay has been seen, the job may be launching its graphs in a way that we do not see.
  if (!sawReplay_) ++writer_.header().captured;
  // The profiler interface never tells the peer of a captured send or receive.
  if (!isTransfer(arguments.kind) || arguments.peer >= 0) graphs_[graph].push_back({index, arguments});
  return {};
}

CallId Recorder::openCall(Lock& lock, GroupId group, bool grouped, int index, const Arguments& arguments) {
  const bool first = std::none_of(open_.rbegin(), open_.rend(), [&](const OpenCall& call) {
    return call.group == group && call.id.communicator == index;
  });
  Event before =
      first && arguments.before_launch ? completions_.recordEvent(lock, index, arguments.stream).event : nullptr;
  const CallId id = writer_.beginCall(index, arguments, grouped ? group : 0);
  open_.push_back({group, id, arguments.stream, before});
  return id;
}

void Recorder::copyGraph(void* copy, void* graph) {
  const Lock lock(mutex_);
  const auto found = graphs_.find(graph);
  if (found == graphs_.end()) {
    graphs_.erase(copy);
  } else {
    graphs_[copy] = std::vector(found->second);
  }
}

GroupId Recorder::beginReplay(void* graph, void* stream) {
  Lock lock(mutex_);
  const auto found = graphs_.find(graph);
  if (found == graphs_.end()) return 0;
  if (!std::exchange(sawReplay_, true)) writer_.header().captured = 0;
  const GroupId group = newGroup();
  for (auto [index, arguments] : std::vector(found->second)) {  // The lock is released in between.
    arguments.stream = stream;
    if (writer_.communicator(index).closed == 0) openCall(lock, group, true, index, arguments);
  }
  return group;
}

void Recorder::finish(GroupId group, int result) {
  Lock lock(mutex_);
  const auto ours = [&](const auto& begun) { return begun.group == group; };
  for (OpenCreation& creation : creations_) {
    if (!ours(creation) || creation.request.colour == kNoColour || (result != kSuccess && result != kInProgress))
      continue;
    const bool child = creation.request.kind != CreationRequest::Kind::Init;
    if (creation.handle == nullptr && !(child && result == kInProgress)) creation.handle = *creation.request.result;
    // Outside a group, a non-blocking split returns success and no handle.
    creation.deferred = result == kInProgress || (child && creation.handle == nullptr);
  }
  endCreations(lock, result == kInProgress ? kSuccess : result,
               [&](const OpenCreation& creation) { return ours(creation) && !creation.deferred; });
  if (result != kInProgress) return endCalls(lock, result, ours);
  for (OpenCall& call : open_) call.deferred |= ours(call);
}

void Recorder::noteState(Handle handle, int state) {
  if (state == kInProgress) return;
  Lock lock(mutex_);
  if (state != kSuccess) {
    endCreations(lock, state, [&](const OpenCreation& creation) {
      return creation.deferred && (creation.handle == handle || creation.request.parent == handle);
    });
  }
  endChildren(lock, nullptr, [&](const OpenCreation& child) { return child.request.parent == handle; });
  const int index = indexOf(lock, handle);
  endCalls(lock, state, [&](const OpenCall& call) { return call.deferred && call.id.communicator == index; });
  // After an error NCCL's kernels give up, which an event would show as success.
  if (state != kSuccess && index >= 0) completions_.close(lock, index, CallState::Abandoned);
}

void Recorder::close(Handle handle, CallState unfinished) {
  if (handle == nullptr) return;
  Lock lock(mutex_);
  enterChild(lock, handle, false);
  endCreations(lock, unfinished == CallState::Abandoned ? kInternalError : kSuccess, [&](const OpenCreation& creation) {
    return creation.deferred && (creation.handle == handle || creation.request.parent == handle);
  });
  const auto found = indices_.find(handle);
  if (found == indices_.end()) return;
  const int index = found->second;
  indices_.erase(found);
  writer_.communicator(index).closed = 1;
  std::erase_if(open_, [&](const OpenCall& call) {
    if (call.id.communicator != index) return false;
    writer_.endCall(call.id, unfinished);
    completions_.release(index, call.before);
    return true;
  });
  completions_.close(lock, index, unfinished);
}

void Recorder::noteExit(int code) {
  writer_.header().exit_code = code & 0xff;
  writer_.header().exited = 1;
  // A signal handler may call exit() while its thread holds the lock.
  constexpr int kTries = 100;
  Lock lock(mutex_, std::defer_lock);
  for (int tries = 0; !lock.try_lock(); ++tries) {
    const timespec pause{0, 1'000'000};
    if (tries == kTries) return;
    nanosleep(&pause, nullptr);
  }
  completions_.stop(lock);
}

Handle Recorder::addFromProfiler(uint64_t id, int rank, int size) {
  const Lock lock(mutex_);
  const bool seen = std::ranges::any_of(creations_, [&](const OpenCreation& creation) {
    return creation.request.kind != CreationRequest::Kind::Init ||
           (creation.request.rank == rank && creation.request.size == size);
  });
  const int index =
      seen ? -1 : writer_.beginCreation({.id = id, .rank = rank, .size = size, .parent = -1, .by_profiler = 1});
  if (index < 0) return nullptr;
  writer_.endCreation(index, Creation::Returned);
  Handle handle = &writer_.communicator(index);
  indices_[handle] = index;
  return handle;
}

void Recorder::setPeer(uint64_t number, int peer) {
  const Lock lock(mutex_);
  writer_.setPeer(number, peer);
}

void Recorder::endCall(GroupId group, CallState state) {
  const Lock lock(mutex_);
  const auto found = std::ranges::find(open_, group, &OpenCall::group);
  if (found == open_.end()) return;
  writer_.endCall(found->id, state);
  open_.erase(found);
}

}  // namespace ncclprobe::recorder
