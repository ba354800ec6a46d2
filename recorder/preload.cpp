// The job finds these functions instead of NCCL's under LD_PRELOAD. NCCL's enums are ints here, so no nccl.h is needed.
#include <unistd.h>

#include "recorder/real_function.hpp"
#include "recorder/recorder.hpp"

namespace ncclprobe::recorder {

struct UniqueId {
  std::array<char, 128> bytes;
};

namespace {

struct ThreadState {
  bool in_nccl = false;  ///< NCCL calls its own functions too.
  int depth = 0;
  GroupId group = 0;
};

ThreadState& thisThread() {
  thread_local constinit ThreadState state;
  return state;
}

/// Makes the real call, between `before` and `after` if it comes from the job.
template <typename Real, typename Before, typename After>
int intercept(Real real, Before before, After after) {
  ThreadState& thread = thisThread();
  if (thread.in_nccl) return real();
  thread.in_nccl = true;
  before(thread);
  const int result = real();
  after(thread, result);
  thread.in_nccl = false;
  return result;
}

void leaveGroup(ThreadState& thread) { thread.depth = std::max(thread.depth - 1, 0); }

void finishUnlessGrouped(ThreadState& thread, int result) {
  if (thread.depth > 0 || thread.group == 0) return;
  record(false, [&](Recorder& recorder) { recorder.finish(thread.group, result); });
  thread.group = 0;
}

void afterCreation(ThreadState& thread, int result) {
  if (thread.depth > 0 && (result == kSuccess || result == kInProgress))
    record(false, [&](Recorder& recorder) { recorder.noteInitReturn(thread.group); });
  finishUnlessGrouped(thread, result);
}

/// Intercepts a call that NCCL can defer until the end of its group.
template <typename Real, typename Begin, typename After>
int operation(Real real, Begin begin, After after) {
  const auto before = [&](ThreadState& thread) {
    record(true, [&](Recorder& recorder) {
      if (thread.group == 0) thread.group = recorder.newGroup();
      begin(recorder, thread);
    });
  };
  return intercept(real, before, after);
}

template <typename Real>
int call(Real real, Handle comm, const Arguments& arguments) {
  return operation(
      real,
      [&](Recorder& recorder, const ThreadState& thread) {
        recorder.beginCall(thread.group, thread.depth > 0, comm, arguments);
      },
      finishUnlessGrouped);
}

template <typename Real>
int create(Real real, const CreationRequest& request) {
  return operation(
      real,
      [&](Recorder& recorder, const ThreadState& thread) {
        if (request.result != nullptr) recorder.beginCreation(thread.group, request);
      },
      afterCreation);
}

CreationRequest byInit(const UniqueId& id, int rank, int size, Handle* result) {
  uint64_t seed = 0;
  for (const char byte : id.bytes) seed = mixHash(seed, static_cast<unsigned char>(byte));
  return {.seed = seed, .rank = rank, .size = size, .result = result};
}

CreationRequest fromParent(CreationRequest request, const void* caller) {
  request.rank_of = reinterpret_cast<decltype(request.rank_of)>(findReal("ncclCommUserRank", caller));
  request.size_of = reinterpret_cast<decltype(request.size_of)>(findReal("ncclCommCount", caller));
  return request;
}

void closeCommunicator(Handle comm, CallState unfinished) {
  record(false, [&](Recorder& recorder) { recorder.close(comm, unfinished); });
}

constexpr auto kNothing = [](auto&&... /*unused*/) {};

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

int ncclCommInitRank(Handle* comm, int size, UniqueId id, int rank) {
  return create(REAL(ncclCommInitRank, comm, size, id, rank), byInit(id, rank, size, comm));
}

int ncclCommInitRankConfig(Handle* comm, int size, UniqueId id, int rank, void* config) {
  return create(REAL(ncclCommInitRankConfig, comm, size, id, rank, config), byInit(id, rank, size, comm));
}

int ncclCommInitRankScalable(Handle* comm, int size, int rank, int idCount, UniqueId* ids, void* config) {
  return create(REAL(ncclCommInitRankScalable, comm, size, rank, idCount, ids, config),
                byInit(idCount > 0 && ids != nullptr ? *ids : UniqueId{}, rank, size, comm));
}

int ncclCommInitAll(Handle* comms, int size, const int* devices) {
  return operation(
      REAL(ncclCommInitAll, comms, size, devices),
      [&](Recorder& recorder, const ThreadState& thread) {
        const uint64_t seed = mixHash(getpid(), std::chrono::system_clock::now().time_since_epoch().count());
        for (int rank = 0; comms != nullptr && rank < std::min<int>(size, kMostCommunicators); ++rank) {
          recorder.beginCreation(thread.group, {.seed = seed, .rank = rank, .size = size, .result = comms + rank});
        }
      },
      afterCreation);
}

int ncclCommSplit(Handle comm, int colour, int key, Handle* part, void* config) {
  const CreationRequest request{
      .kind = CreationRequest::Kind::Split, .parent = comm, .colour = colour, .key = key, .result = part};
  return create(REAL(ncclCommSplit, comm, colour, key, part, config), fromParent(request, CALLER));
}

int ncclCommShrink(Handle comm, int* excluded, int count, Handle* rest, void* config, int flags) {
  CreationRequest request{.kind = CreationRequest::Kind::Shrink, .seed = 1, .parent = comm, .result = rest};
  for (int i = 0; excluded != nullptr && i < count; ++i) request.seed += mixHash(1, excluded[i]);
  return create(REAL(ncclCommShrink, comm, excluded, count, rest, config, flags), fromParent(request, CALLER));
}

int ncclCommDestroy(Handle comm) {
  return intercept(REAL(ncclCommDestroy, comm), kNothing,
                   [&](ThreadState&, int) { closeCommunicator(comm, CallState::Unknown); });
}

/// An abort ends the kernels, which would then look completed. So unfinished calls are recorded as abandoned first.
int ncclCommAbort(Handle comm) {
  const auto before = [&](ThreadState&) { closeCommunicator(comm, CallState::Abandoned); };
  return intercept(REAL(ncclCommAbort, comm), before, kNothing);
}

int ncclCommGetAsyncError(Handle comm, int* state) {
  return intercept(REAL(ncclCommGetAsyncError, comm, state), kNothing, [&](ThreadState&, int result) {
    if (result == kSuccess) record(false, [&](Recorder& recorder) { recorder.noteState(comm, *state); });
  });
}

int ncclGroupStart() {
  return intercept(REAL(ncclGroupStart), kNothing, [](ThreadState& thread, int) { ++thread.depth; });
}

int ncclGroupEnd() { return intercept(REAL(ncclGroupEnd), leaveGroup, finishUnlessGrouped); }

/// Ends a group without running it.
int ncclGroupSimulateEnd(void* estimate) {
  return intercept(REAL(ncclGroupSimulateEnd, estimate), leaveGroup,
                   [](ThreadState& thread, int) { finishUnlessGrouped(thread, kInvalidUsage); });
}

int ncclAllReduce(const void* input, void* output, size_t count, int type, int op, Handle comm, void* stream) {
  return call(REAL(ncclAllReduce, input, output, count, type, op, comm, stream), comm,
              {Function::AllReduce, count, type, op, -1, stream});
}

int ncclAllGather(const void* input, void* output, size_t count, int type, Handle comm, void* stream) {
  return call(REAL(ncclAllGather, input, output, count, type, comm, stream), comm,
              {Function::AllGather, count, type, kNotSeen, -1, stream});
}

int ncclReduceScatter(const void* input, void* output, size_t count, int type, int op, Handle comm, void* stream) {
  return call(REAL(ncclReduceScatter, input, output, count, type, op, comm, stream), comm,
              {Function::ReduceScatter, count, type, op, -1, stream});
}

int ncclBroadcast(const void* input, void* output, size_t count, int type, int root, Handle comm, void* stream) {
  return call(REAL(ncclBroadcast, input, output, count, type, root, comm, stream), comm,
              {Function::Broadcast, count, type, kNotSeen, root, stream});
}

int ncclBcast(void* buffer, size_t count, int type, int root, Handle comm, void* stream) {
  return call(REAL(ncclBcast, buffer, count, type, root, comm, stream), comm,
              {Function::Broadcast, count, type, kNotSeen, root, stream});
}

int ncclReduce(const void* input, void* output, size_t count, int type, int op, int root, Handle comm, void* stream) {
  return call(REAL(ncclReduce, input, output, count, type, op, root, comm, stream), comm,
              {Function::Reduce, count, type, op, root, stream});
}

int ncclAlltoAll(const void* input, void* output, size_t count, int type, Handle comm, void* stream) {
  return call(REAL(ncclAlltoAll, input, output, count, type, comm, stream), comm,
              {Function::AllToAll, count, type, kNotSeen, -1, stream});
}

int ncclGather(const void* input, void* output, size_t count, int type, int root, Handle comm, void* stream) {
  return call(REAL(ncclGather, input, output, count, type, root, comm, stream), comm,
              {Function::Gather, count, type, kNotSeen, root, stream});
}

int ncclScatter(const void* input, void* output, size_t count, int type, int root, Handle comm, void* stream) {
  return call(REAL(ncclScatter, input, output, count, type, root, comm, stream), comm,
              {Function::Scatter, count, type, kNotSeen, root, stream});
}

int ncclSend(const void* input, size_t count, int type, int peer, Handle comm, void* stream) {
  return call(REAL(ncclSend, input, count, type, peer, comm, stream), comm,
              {Function::Send, count, type, kNotSeen, peer, stream});
}

int ncclRecv(void* output, size_t count, int type, int peer, Handle comm, void* stream) {
  return call(REAL(ncclRecv, output, count, type, peer, comm, stream), comm,
              {Function::Recv, count, type, kNotSeen, peer, stream});
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace ncclprobe::recorder
