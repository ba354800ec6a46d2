#include "recorder/completion_tracker.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <csignal>

namespace ncclprobe::recorder {
namespace {

constexpr int kNotReady = 600;
constexpr unsigned kDisableTiming = 2;
constexpr int kRelaxedCapture = 2;
constexpr std::chrono::milliseconds kPollPeriod{20};
constexpr std::chrono::milliseconds kFlushCap{200};

template <typename Action>
auto unlocked(Lock& lock, Action action) {
  lock.unlock();
  const auto result = action();
  lock.lock();
  return result;
}

}  // namespace

CudaEvents::CudaEvents() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const auto bind = [&]<typename Pointer>(Pointer& function, const char* name) {
    function = driver == nullptr ? nullptr : reinterpret_cast<Pointer>(dlsym(driver, name));
    if (function == nullptr) driver = nullptr;  // A pointer is thus set only if all before it are.
  };
  bind(currentContext_, "cuCtxGetCurrent");
  bind(streamContext_, "cuStreamGetCtx");
  bind(pushContext_, "cuCtxPushCurrent_v2");
  bind(popContext_, "cuCtxPopCurrent_v2");
  bind(isCapturing_, "cuStreamIsCapturing");
  bind(exchangeCaptureMode_, "cuThreadExchangeStreamCaptureMode");
  bind(create_, "cuEventCreate");
  bind(query_, "cuEventQuery");
  bind(destroy_, "cuEventDestroy_v2");
  bind(record_, "cuEventRecord");
  bind(captureInfo_, "cuStreamGetCaptureInfo_v2");
}

bool CudaEvents::create(void* stream, Event& event) const {
  void* context = nullptr;
  if (streamContext_(stream, &context) != 0 || pushContext_(context) != 0) return false;
  if (create_(&event, kDisableTiming) != 0) event = nullptr;
  popContext_(&context);
  return event != nullptr;
}

CallState CudaEvents::recordEvent(void* stream, Event& event) const {
  // With no GPU in use, a call on the null stream has done its work when it returns.
  if (!present()) return stream == nullptr ? CallState::Completed : CallState::Unknown;
  void* context = nullptr;
  if (stream == nullptr && currentContext_(&context) != 0) return CallState::Completed;
  int capturing = 0;
  if (isCapturing_(stream, &capturing) != 0) return CallState::Unknown;
  if (capturing != 0) return CallState::Captured;
  if (event == nullptr && !create(stream, event)) return CallState::Unknown;
  return record_(event, stream) == 0 ? CallState::Returned : CallState::Unknown;
}

void* CudaEvents::capturingGraph(void* stream) const {
  int capturing = 0;
  void* graph = nullptr;
  const bool known =
      captureInfo_ != nullptr && captureInfo_(stream, &capturing, nullptr, &graph, nullptr, nullptr) == 0;
  return known && capturing != 0 ? graph : nullptr;
}

CallState CudaEvents::query(Event event) const {
  const int result = query_(event);
  if (result == kNotReady) return CallState::Returned;
  return result == 0 ? CallState::Completed : CallState::Abandoned;
}

void CudaEvents::useRelaxedCaptureMode() const {
  int mode = kRelaxedCapture;
  exchangeCaptureMode_(&mode);
}

const CudaEvents& CompletionTracker::driver(Lock& lock) {
  if (cuda_) return *cuda_;
  const CudaEvents found = unlocked(lock, [] { return CudaEvents(); });
  return cuda_ ? *cuda_ : cuda_.emplace(found);
}

void* CompletionTracker::capturingGraph(Lock& lock, void* stream) {
  return unlocked(lock, [&, &cuda = driver(lock)] { return cuda.capturingGraph(stream); });
}

CompletionTracker::RecordedEvent CompletionTracker::recordEvent(Lock& lock, int communicator, void* stream) {
  if (stopped_) return {};
  const CudaEvents& cuda = driver(lock);
  if (!cuda.present()) {
    Event none = nullptr;
    return {cuda.recordEvent(stream, none)};
  }
  if (!running_ && !startThread()) return {};
  if (std::ssize(queues_) <= communicator) queues_.resize(communicator + 1);
  std::vector<Event>& spare = queues_[communicator].spare;
  Event event = nullptr;
  if (!spare.empty()) {
    event = spare.back();
    spare.pop_back();
  }
  const CallState state = unlocked(lock, [&] { return cuda.recordEvent(stream, event); });
  if (state != CallState::Returned && event != nullptr) spare.push_back(event);
  return {state, state == CallState::Returned ? event : nullptr};
}

void CompletionTracker::release(int communicator, Event event) {
  if (event != nullptr) queues_[communicator].spare.push_back(event);
}

void CompletionTracker::track(CallId call, RecordedEvent recorded, Event before) {
  if (recorded.state != CallState::Returned) return writer_.endCall(call, recorded.state);
  queues_[call.communicator].waiting.push_back({call, recorded.event, before});
  writer_.markReturned(call);
}

bool CompletionTracker::startThread() {
  const auto body = [](void* self) -> void* {
    pthread_setname_np(pthread_self(), "ncclprobe-poll");
    try {
      static_cast<CompletionTracker*>(self)->run();
    } catch (const std::bad_alloc&) {
      static_cast<CompletionTracker*>(self)->writer_.header().overflowed = 1;
    }
    return nullptr;
  };
  sigset_t all;  // The job's signals are for its own threads.
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  running_ = pthread_create(&thread, nullptr, body, this) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (running_) pthread_detach(thread);
  return running_;
}

void CompletionTracker::endFirst(Queue& queue, CallState state) {
  Event event = queue.waiting.front().event;
  if (Event before = queue.waiting.front().before) queue.spare.push_back(before);
  for (; !queue.waiting.empty() && queue.waiting.front().event == event; queue.waiting.pop_front()) {
    writer_.endCall(queue.waiting.front().call, state);
  }
  queue.spare.push_back(event);
}

void CompletionTracker::noteHeldBack(Lock& lock, Queue& queue) {
  const Waiting first = queue.waiting.front();
  if (first.before == nullptr || stopped_) return;
  const bool held =
      unlocked(lock, [&, &cuda = driver(lock)] { return cuda.query(first.before); }) == CallState::Returned;
  for (const Waiting& one : queue.waiting) {
    if (one.call.number < first.call.number || one.event != first.event) break;
    writer_.markHeldBack(one.call, held);
  }
}

void CompletionTracker::poll(Lock& lock, Queue& queue) {
  while (!queue.waiting.empty() && !stopped_ && cuda_) {
    const Waiting first = queue.waiting.front();
    const CallState state = unlocked(lock, [&, &cuda = *cuda_] { return cuda.query(first.event); });
    if (queue.waiting.empty() || queue.waiting.front().event != first.event) return;
    if (state == CallState::Returned) return noteHeldBack(lock, queue);
    endFirst(queue, state);
  }
}

void CompletionTracker::run() {
  if (!cuda_) return;
  const CudaEvents cuda = *cuda_;
  cuda.useRelaxedCaptureMode();
  Lock lock(mutex_);
  while (!stopped_) {
    const uint64_t asked = flushesAsked_;
    // The loop uses an index, because the list can grow while the lock is released.
    for (size_t i = 0; i < queues_.size(); ++i) poll(lock, queues_[i]);  // NOLINT(modernize-loop-convert)
    while (!eventsToDestroy_.empty() && !stopped_) {
      Event event = eventsToDestroy_.back();
      eventsToDestroy_.pop_back();
      lock.unlock();
      cuda.destroy(event);
      lock.lock();
    }
    flushesDone_ = asked;
    changed_.notify_all();
    changed_.wait_for(lock, kPollPeriod, [&] { return flushesAsked_ != asked; });
  }
}

void CompletionTracker::flush(Lock& lock) {
  if (!running_ || stopped_) return;
  const uint64_t asked = ++flushesAsked_;
  changed_.notify_all();
  changed_.wait_for(lock, kFlushCap, [&] { return flushesDone_ >= asked; });
}

void CompletionTracker::close(Lock& lock, int communicator, CallState state) {
  if (std::ssize(queues_) <= communicator) return;
  flush(lock);
  Queue& queue = queues_[communicator];
  while (!queue.waiting.empty()) endFirst(queue, state);
  eventsToDestroy_.insert(eventsToDestroy_.end(), queue.spare.begin(), queue.spare.end());
  queue.spare.clear();
  flush(lock);
}

void CompletionTracker::stop(Lock& lock) {
  flush(lock);
  stopped_ = true;
}

}  // namespace ncclprobe::recorder
