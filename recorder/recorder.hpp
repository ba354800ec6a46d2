#pragma once

#include <atomic>
#include <map>

#include "recorder/completion_tracker.hpp"

namespace ncclprobe::recorder {

/// An ncclComm_t, or for the profiler plugin a value of our own.
using Handle = void*;
/// Identifies one outermost group, or one call outside any group.
using GroupId = uint64_t;

enum Result : int { kSuccess = 0, kInternalError = 3, kInvalidArgument = 4, kInvalidUsage = 5, kInProgress = 7 };

/// The arguments of a call that creates a communicator.
struct CreationRequest {
  enum class Kind { Init, Split, Shrink };
  Kind kind = Kind::Init;
  uint64_t seed = 0;  ///< All its ranks share it. It hashes the unique id, or the ranks that a shrink leaves out.
  int rank = -1;
  int size = 0;
  Handle parent = nullptr;
  int colour = 0;
  int key = 0;
  Handle* result = nullptr;  ///< The job may free this place as soon as NCCL has filled it.
  /// Asks NCCL for the rank and size of a communicator that is ready.
  int (*rank_of)(Handle, int*) = nullptr;
  int (*size_of)(Handle, int*) = nullptr;
};

/// Tracks this process's communicators and their calls. Any thread may call it.
class Recorder {
 public:
  explicit Recorder(SharedRecord& memory) : writer_(memory), completions_(writer_, mutex_) {}

  GroupId newGroup() { return ++lastGroup_; }
  void beginCreation(GroupId group, const CreationRequest& request);
  /// Copies the handles that an init has just given. In a group, their place may be gone by the group's end.
  void noteInitReturn(GroupId group);
  /// Returns a call numbered 0 if the communicator is not known.
  CallId beginCall(GroupId group, bool grouped, Handle handle, const Arguments& arguments);
  /// Notes that NCCL has returned from all the calls of this group.
  void finish(GroupId group, int result);
  /// Notes what ncclCommGetAsyncError told the job.
  void noteState(Handle handle, int state);
  /// Notes that a communicator was destroyed or aborted. Its calls that have not ended get the state `unfinished`.
  void close(Handle handle, CallState unfinished);
  void noteExit(int code);
  void noteOverflow() { writer_.header().overflowed = 1; }

  /// Notes that the job captures graphs through a CUDA runtime whose launches we see too. A captured call then counts
  /// each time that its graph is launched, and not at its capture.
  void expectReplays() { seesReplays_ = true; }
  /// Notes that an executable graph now does what this graph does. With null it, or any graph, is forgotten.
  void copyGraph(void* copy, void* graph);
  /// Begins the calls in this graph as one group, which `finish` must end. Returns 0 if it has none.
  GroupId beginReplay(void* graph, void* stream);

  /// Adds a communicator that the profiler plugin reports. Returns null if the preload sees its creation too.
  Handle addFromProfiler(uint64_t id, int rank, int size);
  void setPeer(uint64_t number, int peer);
  /// Ends the single call of this group, if it has not ended yet.
  void endCall(GroupId group, CallState state);

 private:
  struct OpenCreation {
    GroupId group;
    int index;
    CreationRequest request;
    Handle handle = nullptr;
    bool deferred = false;  ///< NCCL has returned, and continues in the background.

    [[nodiscard]] bool pendingChild() const { return deferred && request.kind != CreationRequest::Kind::Init; }
  };
  struct OpenCall {
    GroupId group;
    CallId id;
    void* stream;
    Event before = nullptr;  ///< Only a group's first call on each communicator has one.
    bool deferred = false;
  };
  struct CapturedCall {
    int communicator;
    Arguments arguments;
  };

  CallId openCall(Lock& lock, GroupId group, bool grouped, int index, const Arguments& arguments);
  int indexOf(Lock& lock, Handle handle);
  void enter(Lock& lock, const OpenCreation& creation, bool alive);
  template <typename Chosen>
  void endChildren(Lock& lock, Handle closing, Chosen chosen);
  void enterChild(Lock& lock, Handle handle, bool alive);
  template <typename Chosen>
  void endCreations(Lock& lock, int result, Chosen chosen);
  template <typename Chosen>
  void endCalls(Lock& lock, int result, Chosen chosen);

  std::mutex mutex_;
  RecordWriter writer_;
  CompletionTracker completions_;
  std::atomic<GroupId> lastGroup_ = 0;
  std::unordered_map<Handle, int> indices_;
  std::map<std::pair<uint64_t, int>, uint64_t> uses_;  ///< How often each rank has used each seed.
  std::vector<OpenCreation> creations_;
  /// Splits that have ended, and whose handle is not known to be one until the job uses it.
  std::vector<OpenCreation> unconfirmed_;
  std::vector<OpenCall> open_;
  std::atomic<bool> seesReplays_ = false;
  bool sawReplay_ = false;
  std::unordered_map<void*, std::vector<CapturedCall>> graphs_;
};

/// Gives this process's recorder, or null if it is not watched. The first call with `start` set creates it.
Recorder* processRecorder(bool start);

/// Nothing that goes wrong in the recorder reaches the job.
template <typename Action>
void record(bool start, Action action) {
  const int savedErrno = errno;
  Recorder* recorder = processRecorder(start);
  try {
    if (recorder != nullptr) action(*recorder);
  } catch (const std::exception&) {
    recorder->noteOverflow();
  }
  errno = savedErrno;
}

}  // namespace ncclprobe::recorder
