// Records the communicators that the preload cannot see: those of a static NCCL, or of one loaded by ctypes.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "recorder/recorder.hpp"

namespace ncclprobe::recorder::profiler {

// The parts of NCCL's profiler plugin interface that we read: version 4 (NCCL 2.27) and 5 (2.28 and later).

enum EventType : int {
  kColl = 1 << 1,
  kP2p = 1 << 2,
  kKernelChannel = 1 << 6,
  kGroupApi = 1 << 8,
  kCollApi = 1 << 9,
  kP2pApi = 1 << 10,
};

struct CollLaunch {
  uint64_t sequence;
  const char* function;
  const void* input;
  void* output;
  size_t count;
  int root;
  const char* type;
};

struct P2pLaunch {
  const char* function;
  void* buffer;
  const char* type;
  size_t count;
  int peer;
};

struct CollCall {
  const char* function;
  size_t count;
  const char* type;
  int root;
  void* stream;
  bool captured;
};

struct P2pCall {
  const char* function;
  size_t count;
  const char* type;
  void* stream;
  bool captured;
};

template <typename Tag>
struct Description {
  Tag type;
  void* parent;
  int rank;
  union {
    CollLaunch coll;
    P2pLaunch p2p;
    CollCall coll_call;  ///< Version 5 added these two.
    P2pCall p2p_call;
  };
};

template <typename Init, typename Tag>
struct Plugin {
  const char* name;
  Init* init;
  int (*start_event)(void* context, void** event, Description<Tag>* description);
  int (*stop_event)(void* event);
  int (*record_event_state)(void* event, int state, void* arguments);
  int (*finalize)(void* context);
};

using PluginV4 =
    Plugin<int(void** context, int* mask, const char* name, uint64_t id, int nodes, int size, int rank, void* logger),
           uint8_t>;
using PluginV5 =
    Plugin<int(void** context, uint64_t id, int* mask, const char* name, int nodes, int size, int rank, void* logger),
           uint64_t>;

namespace {

/// These are in the order of Function and of ncclDataType_t.
constexpr std::array<std::string_view, 10> kFunctions{"AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce",
                                                      "AlltoAll",  "Gather",    "Scatter",       "Send",      "Recv"};
constexpr std::array<std::string_view, 12> kTypes{"ncclInt8",    "ncclUint8",    "ncclInt32",      "ncclUint32",
                                                  "ncclInt64",   "ncclUint64",   "ncclFloat16",    "ncclFloat32",
                                                  "ncclFloat64", "ncclBfloat16", "ncclFloat8e4m3", "ncclFloat8e5m2"};

Arguments argumentsOf(const char* functionName, size_t count, const char* typeName, int peer, void* stream) {
  const std::string_view function = functionName != nullptr ? functionName : "";
  const std::string_view type = typeName != nullptr ? typeName : "";
  const auto kind = static_cast<Function>(std::ranges::find(kFunctions, function) - kFunctions.begin());
  const auto* known = std::ranges::find(kTypes, type);
  const bool rootless = kind == Function::AllReduce || kind == Function::AllGather || kind == Function::ReduceScatter;
  return {.kind = kind,
          .count = count,
          .type = known == kTypes.end() ? kNotSeen : static_cast<int>(known - kTypes.begin()),
          .peer = rootless ? -1 : peer,
          .stream = stream};
}

/// Packs a number, and whether the event's stop ends a call or group, into the handle that NCCL keeps for an event.
void* handleOf(uint64_t number, bool endsWork) { return reinterpret_cast<void*>(number << 1 | uint64_t{endsWork}); }
uint64_t numberOf(void* event) { return reinterpret_cast<uint64_t>(event) >> 1; }
bool endsWork(void* event) { return (reinterpret_cast<uint64_t>(event) & 1) != 0; }

/// The event mask applies to the whole process. It stays 0 until it is needed, so that NCCL does no extra work.
int init(void** context, int* mask, int wanted, uint64_t id, int rank, int size) {
  *context = nullptr;
  record(true, [&](Recorder& recorder) { *context = recorder.addFromProfiler(id, rank, size); });
  if (*context != nullptr) std::atomic_ref(*mask).fetch_or(wanted);
  return kSuccess;
}

int finalize(void* context) {
  record(false, [&](Recorder& recorder) { recorder.close(context, CallState::Unknown); });
  return kSuccess;
}

int ignoreState(void* /*event*/, int /*state*/, void* /*arguments*/) { return kSuccess; }

// Version 4 reports a call only at its launch, and its end through the events of the kernel's channels.

int initV4(void** context, int* mask, const char* /*name*/, uint64_t id, int /*nodes*/, int size, int rank,
           void* /*logger*/) {
  return init(context, mask, kColl | kP2p | kKernelChannel, id, rank, size);
}

int startV4(void* context, void** event, Description<uint8_t>* about) {
  *event = nullptr;
  if (context == nullptr) return kSuccess;
  record(false, [&](Recorder& recorder) {
    if (about->type == kKernelChannel && about->parent != nullptr) *event = handleOf(numberOf(about->parent), true);
    if (about->type != kColl && about->type != kP2p) return;
    const GroupId group = recorder.newGroup();
    const auto begin = [&](const auto& call, int peer) {
      Arguments arguments = argumentsOf(call.function, call.count, call.type, peer, nullptr);
      arguments.before_launch = false;
      recorder.beginCall(group, false, context, arguments);
    };
    if (about->type == kColl) {
      begin(about->coll, about->coll.root);
      *event = handleOf(group, false);
    } else {
      begin(about->p2p, about->p2p.peer);
      recorder.endCall(group, CallState::Unknown);  // Sends and receives share their channels' events.
    }
  });
  return kSuccess;
}

int stopV4(void* event) {
  if (endsWork(event))
    record(false, [&](Recorder& recorder) { recorder.endCall(numberOf(event), CallState::Completed); });
  return kSuccess;
}

// Version 5 reports the call itself, with its stream, and the end of its group. The peer is known only at the launch.

GroupId& openGroup() {
  thread_local constinit GroupId group = 0;
  return group;
}

int initV5(void** context, uint64_t id, int* mask, const char* /*name*/, int /*nodes*/, int size, int rank,
           void* /*logger*/) {
  return init(context, mask, kGroupApi | kCollApi | kP2pApi | kP2p, id, rank, size);
}

int startV5(void* context, void** event, Description<uint64_t>* about) {
  // A group may begin with a communicator that is not ours, and go on with one that is.
  *event = about->type == kGroupApi ? handleOf(0, true) : nullptr;
  if (context == nullptr) return kSuccess;
  record(false, [&](Recorder& recorder) {
    const auto begin = [&](const auto& call, int peer) {
      if (openGroup() == 0) openGroup() = recorder.newGroup();
      const Arguments arguments = argumentsOf(call.function, call.count, call.type, peer, call.stream);
      return recorder.beginCall(openGroup(), true, context, arguments).number;
    };
    if (about->type == kCollApi) begin(about->coll_call, about->coll_call.root);
    if (about->type == kP2pApi) {
      const uint64_t number = begin(about->p2p_call, -1);
      if (!about->p2p_call.captured) *event = handleOf(number, false);
    }
    if (about->type == kP2p && about->parent != nullptr) recorder.setPeer(numberOf(about->parent), about->p2p.peer);
  });
  return kSuccess;
}

int stopV5(void* event) {
  if (!endsWork(event) || openGroup() == 0) return kSuccess;
  record(false, [](Recorder& recorder) { recorder.finish(std::exchange(openGroup(), 0), kSuccess); });
  return kSuccess;
}

}  // namespace

extern "C" {
[[gnu::visibility("default")]] extern const PluginV4 ncclProfiler_v4{"ncclprobe", initV4,      startV4,
                                                                     stopV4,      ignoreState, finalize};
[[gnu::visibility("default")]] extern const PluginV5 ncclProfiler_v5{"ncclprobe", initV5,      startV5,
                                                                     stopV5,      ignoreState, finalize};
}

}  // namespace ncclprobe::recorder::profiler
