#include "fabric/tasks.hpp"

#include "base/environment.hpp"
#include "fabric/gpu_memory.hpp"
#include "fabric/round.hpp"

namespace ncclprobe::fabric {
namespace {

class Cards {
 public:
  explicit Cards(collectives::Device& gpu) : gpu_(gpu) {}

  FabricReply perform(const FabricRequest& request) {
    FabricReply reply;
    switch (request.task) {
      case FabricTask::Open:
        return open(request);
      case FabricTask::Create:
        round_.reset();
        round_.emplace(ports_, request, reply);
        return reply;
      case FabricTask::Connect:
        return {.refused = round().connect(request)};
      case FabricTask::Write:
        round().write(request);
        return reply;
      case FabricTask::Check:
        return {.writes = round().check()};
      case FabricTask::Observe:
        for (const auto& port : ports_) reply.ports.push_back(port ? port->observe() : PortState{});
        return reply;
      case FabricTask::GpuMemory:
        return useGpuMemory(request);
    }
    return reply;
  }

 private:
  std::vector<PortState> openPorts(const FabricRequest& request) {
    round_.reset();
    ports_.clear();
    std::vector<PortState> states;
    for (const Nic& nic : request.ports) {
      std::unique_ptr<Port>& port = ports_.emplace_back();
      try {
        port = std::make_unique<Port>(verbs_ ? *verbs_ : verbs_.emplace(), nic, request.relaxed_ordering);
        states.push_back({.mtu = port->mtu()});
      } catch (const Error& error) {
        states.push_back({.error = WorkError{error.kind(), error.code(), error.what()}});
      }
    }
    return states;
  }

  FabricReply open(const FabricRequest& request) {
    FabricReply reply{.machine = bootId(), .ports = openPorts(request)};
    for (const auto& port : ports_) {
      if (port) port->beginObserving();
    }
    return reply;
  }

  /// The ports are closed afterwards, since this worker goes on to run NCCL.
  FabricReply useGpuMemory(const FabricRequest& request) {
    FabricReply reply{.ports = std::vector<PortState>(openPorts(request).size())};
    for (size_t i = 0; i < ports_.size(); ++i) {
      if (ports_[i])
        reply.ports[i] =
            testGpuMemory(*ports_[i], request.queue_pairs.at(i), gpu_, request.gpu_direct, request.seed + i);
    }
    ports_.clear();
    return reply;
  }

  Round& round() {
    if (!round_) throw Error(ErrorKind::Usage, "this task needs a successful 'create' first");
    return *round_;
  }

  collectives::Device& gpu_;
  std::optional<Verbs> verbs_;
  Ports ports_;
  std::optional<Round> round_;
};

}  // namespace

FabricTasks makeTasks(collectives::Device& gpu) {
  return [cards = std::make_shared<Cards>(gpu)](const FabricRequest& request) { return cards->perform(request); };
}

}  // namespace ncclprobe::fabric
