#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <vector>

#include "recorder/record_writer.hpp"

namespace ncclprobe::recorder {

using Event = void*;
using Lock = std::unique_lock<std::mutex>;

/// Uses the events of the CUDA driver that the job has loaded. It never loads or initializes a driver itself.
class CudaEvents {
 public:
  CudaEvents();

  [[nodiscard]] bool present() const { return record_ != nullptr; }

  /// Records `event` on the stream, creating it if it is null, and returns CallState::Returned. Any other state says
  /// why there is nothing to wait for.
  CallState recordEvent(void* stream, Event& event) const;
  /// Gives the graph that the stream is being captured into, or null.
  [[nodiscard]] void* capturingGraph(void* stream) const;
  /// Gives Returned while the work before the event is running, and Abandoned after a GPU fault.
  [[nodiscard]] CallState query(Event event) const;
  void destroy(Event event) const { destroy_(event); }
  /// Without this, a query from this thread would break a graph capture in any other.
  void useRelaxedCaptureMode() const;

 private:
  bool create(void* stream, Event& event) const;

  int (*currentContext_)(void**) = nullptr;
  int (*streamContext_)(void*, void**) = nullptr;
  int (*pushContext_)(void*) = nullptr;
  int (*popContext_)(void**) = nullptr;
  int (*isCapturing_)(void*, int*) = nullptr;
  int (*captureInfo_)(void*, int*, uint64_t*, void**, void*, size_t*) = nullptr;
  int (*exchangeCaptureMode_)(int*) = nullptr;
  int (*create_)(Event*, unsigned) = nullptr;
  int (*query_)(Event) = nullptr;
  int (*destroy_)(Event) = nullptr;
  int (*record_)(Event, void*) = nullptr;
};

/// Follows calls from their return to their end on the GPU, with a thread of its own.
///
/// Every method needs the recorder's lock. CUDA can block, so the lock is released around each CUDA call.
class CompletionTracker {
 public:
  CompletionTracker(RecordWriter& writer, std::mutex& mutex) : writer_(writer), mutex_(mutex) {}

  struct RecordedEvent {
    CallState state = CallState::Unknown;
    Event event = nullptr;
  };
  /// Records a CUDA event behind the work that a communicator has just put on a stream.
  RecordedEvent recordEvent(Lock& lock, int communicator, void* stream);
  /// Ends the call once that event has completed. Until the event `before` has, the call counts as held back.
  /// Several calls may share these.
  void track(CallId call, RecordedEvent recorded, Event before);
  /// Takes back an event that `track` will not get.
  void release(int communicator, Event event);
  [[nodiscard]] void* capturingGraph(Lock& lock, void* stream);

  /// Brings the record up to date, but gives up if the driver blocks the polling thread.
  void flush(Lock& lock);
  /// Ends the communicator's unfinished calls in this state, and frees its events before their context is destroyed.
  void close(Lock& lock, int communicator, CallState state);
  /// Must be called when the process exits, because CUDA must not be called after that.
  void stop(Lock& lock);

 private:
  struct Waiting {
    CallId call;
    Event event;
    Event before;
  };
  struct Queue {
    std::deque<Waiting> waiting;  ///< A communicator finishes its calls in order.
    std::vector<Event> spare;
  };

  const CudaEvents& driver(Lock& lock);
  bool startThread();
  void run();
  void poll(Lock& lock, Queue& queue);
  void noteHeldBack(Lock& lock, Queue& queue);
  void endFirst(Queue& queue, CallState state);

  RecordWriter& writer_;
  std::mutex& mutex_;
  std::optional<CudaEvents> cuda_;
  std::deque<Queue> queues_;  ///< There is one for each communicator.
  std::vector<Event> eventsToDestroy_;
  std::condition_variable changed_;
  uint64_t flushesAsked_ = 0;
  uint64_t flushesDone_ = 0;
  bool running_ = false;
  bool stopped_ = false;
};

}  // namespace ncclprobe::recorder
