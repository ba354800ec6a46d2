// The job finds these functions instead of the CUDA runtime's, so that a graph's replays count as NCCL calls.
#include "recorder/real_function.hpp"
#include "recorder/recorder.hpp"

namespace ncclprobe::recorder {
namespace {

template <typename Real>
int beginCapture(Real real) {
  record(false, [](Recorder& recorder) { recorder.expectReplays(); });
  return real();
}

template <typename Real>
int instantiate(Real real, void* const* executable, void* graph) {
  const int result = real();
  if (result == 0) record(false, [&](Recorder& recorder) { recorder.copyGraph(*executable, graph); });
  return result;
}

/// CUDA may give the handle to another graph as soon as it is free.
template <typename Real>
int destroyGraph(Real real, void* graph) {
  record(false, [&](Recorder& recorder) { recorder.copyGraph(graph, nullptr); });
  return real();
}

template <typename Real>
int launchGraph(Real real, void* executable, void* stream) {
  GroupId group = 0;
  record(false, [&](Recorder& recorder) { group = recorder.beginReplay(executable, stream); });
  const int result = real();
  if (group != 0)
    record(false, [&](Recorder& recorder) { recorder.finish(group, result == 0 ? kSuccess : kInternalError); });
  return result;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
#pragma GCC visibility push(default)
extern "C" {

int cudaStreamBeginCapture(void* stream, int mode) { return beginCapture(REAL(cudaStreamBeginCapture, stream, mode)); }
int cudaStreamBeginCapture_ptsz(void* stream, int mode) {
  return beginCapture(REAL(cudaStreamBeginCapture_ptsz, stream, mode));
}

/// CUDA 11 takes five arguments here, and later versions three. All are passed in registers.
int cudaGraphInstantiate(void** executable, void* graph, void* third, void* fourth, size_t fifth) {
  return instantiate(REAL(cudaGraphInstantiate, executable, graph, third, fourth, fifth), executable, graph);
}

int cudaGraphInstantiateWithFlags(void** executable, void* graph, uint64_t flags) {
  return instantiate(REAL(cudaGraphInstantiateWithFlags, executable, graph, flags), executable, graph);
}

int cudaGraphInstantiateWithParams(void** executable, void* graph, void* parameters) {
  return instantiate(REAL(cudaGraphInstantiateWithParams, executable, graph, parameters), executable, graph);
}

int cudaGraphInstantiateWithParams_ptsz(void** executable, void* graph, void* parameters) {
  return instantiate(REAL(cudaGraphInstantiateWithParams_ptsz, executable, graph, parameters), executable, graph);
}

/// Only CUDA 11 has the fourth argument.
int cudaGraphExecUpdate(void* executable, void* graph, void* third, void* fourth) {
  return instantiate(REAL(cudaGraphExecUpdate, executable, graph, third, fourth), &executable, graph);
}

int cudaGraphDestroy(void* graph) { return destroyGraph(REAL(cudaGraphDestroy, graph), graph); }
int cudaGraphExecDestroy(void* executable) { return destroyGraph(REAL(cudaGraphExecDestroy, executable), executable); }

int cudaGraphLaunch(void* executable, void* stream) {
  return launchGraph(REAL(cudaGraphLaunch, executable, stream), executable, stream);
}

/// Here the null stream is the calling thread's own.
int cudaGraphLaunch_ptsz(void* executable, void* stream) {
  constexpr uintptr_t kPerThreadStream = 2;
  return launchGraph(REAL(cudaGraphLaunch_ptsz, executable, stream), executable,
                     stream != nullptr ? stream : reinterpret_cast<void*>(kPerThreadStream));
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

}  // namespace ncclprobe::recorder
