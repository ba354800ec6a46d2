#include "simulator/device/stream.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>

namespace ncclprobe::simulator {

struct Stream::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::condition_variable emptied;
  std::deque<Work> work;  ///< The front stays here while it runs.
  bool closed = false;
  double clock = 0;  ///< Only the stream's thread touches it.

  void drain() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return closed || !work.empty(); });
      if (work.empty()) return;
      const Work next = std::move(work.front());
      lock.unlock();
      clock += next();
      lock.lock();
      work.pop_front();
      if (work.empty()) emptied.notify_all();
    }
  }
};

Stream::Stream() : queue_(std::make_shared<Queue>()), thread_([queue = queue_] { queue->drain(); }) {
  hook_.context = this;
  hook_.enqueue = [](void* context, StreamHook::Work work, void* argument) {
    static_cast<Stream*>(context)->enqueue([work, argument] { return work(argument); });
  };
}

Stream::~Stream() {
  const std::scoped_lock lock(queue_->mutex);
  queue_->closed = true;
  queue_->changed.notify_one();
  thread_.detach();
}

void Stream::enqueue(Work work) {
  const std::scoped_lock lock(queue_->mutex);
  queue_->work.push_back(std::move(work));
  queue_->changed.notify_one();
}

void Stream::record(std::function<void(double)> reader) {
  enqueue([queue = queue_.get(), reader = std::move(reader)] {
    reader(queue->clock);
    return 0.0;
  });
}

bool Stream::idleWithin(Seconds cap) const {
  std::unique_lock lock(queue_->mutex);
  const auto empty = [this] { return queue_->work.empty(); };
  return cap > Seconds(0) ? queue_->emptied.wait_for(lock, cap, empty) : empty();
}

}  // namespace ncclprobe::simulator
