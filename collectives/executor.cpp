#include "collectives/executor.hpp"

#include <cstdlib>
#include <utility>

#include "collectives/peer_test.hpp"
#include "collectives/replay_runner.hpp"
#include "collectives/sweep.hpp"

namespace ncclprobe::collectives {
namespace {

template <typename Action>
std::optional<WorkError> errorOf(Action action) {
  try {
    action();
    return std::nullopt;
  } catch (const Error& error) {
    return WorkError{error.kind(), error.code(), error.what()};
  } catch (const std::exception& error) {
    return WorkError{ErrorKind::System, 0, error.what()};
  }
}

/// Gives the result of an earlier task, or throws if that task has not succeeded.
template <typename Value>
Value& resultOf(Task earlier, std::optional<Value>& value) {
  if (!value) throw Error(ErrorKind::Usage, "this task needs a successful '" + name(earlier) + "' first");
  return *value;
}

/// The tasks, and what each leaves behind for the later ones.
struct GpuTasks {
  std::unique_ptr<Device> device;
  Progress progress;
  Identity identity;
  std::optional<Nccl> nccl;
  std::optional<PeerTest> peers;
  std::optional<Communicator> communicator;
  std::optional<SweepRunner> sweep_runner;
  std::optional<ReplayRunner> replay_runner;
  bool sharing_allowed = false;
  bool settings_read = false;  ///< NCCL may have read the environment.
  bool device_open = false;

  void openDevice() {
    progress.begin({.activity = Activity::OpenDevice, .phase = Phase::Calling});
    if (!device_open) device->open();
    device_open = true;
  }

  void standBy(const Request& request) {
    progress.begin({.activity = Activity::LoadDriver, .phase = Phase::Calling});
    device->identify(request.local_rank, identity);
    openDevice();
    progress.enter(Phase::Completed);
  }

  void configure(const Settings& settings) const {
    if (settings_read) throw Error(ErrorKind::Usage, "a worker that has loaded NCCL cannot take other settings");
    for (const auto& [key, value] : settings) {
      if ((value ? setenv(key.c_str(), value->c_str(), 1) : unsetenv(key.c_str())) != 0)
        throw systemError("setting " + key);
    }
  }

  void identify(const Request& request) {
    settings_read = true;
    progress.begin({.activity = Activity::LoadDriver, .phase = Phase::Calling});
    identity.gpu_error = errorOf([&] { device->identify(request.local_rank, identity); });
    progress.begin({.activity = Activity::LoadNccl, .phase = Phase::Calling});
    identity.nccl_error = errorOf([&] {
      const SharedLibrary library(request.nccl_lib);
      identity.nccl_path = library.path();
      identity.nccl_version = nccl.emplace(library).version();
    });
    progress.enter(Phase::Completed);
  }

  std::optional<Mismatch> open() {
    openDevice();
    // The buffer is unaligned at both ends, so that every path of the kernels runs.
    const PatternSpec pattern{.for_reduction = true, .count = 16385};
    const size_t offset = elementSize(pattern.type);
    const Memory memory = device->allocate(offset + pattern.count * elementSize(pattern.type));
    const auto compare = [&] {
      device->verify(memory.get(), offset, pattern);
      progress.await(*device);
      return device->takeMismatch();
    };
    device->poison(memory.get() + offset, pattern);
    if (const auto poisoned = compare(); !poisoned || poisoned->wrong != pattern.count) {
      throw Error(ErrorKind::Cuda, "the GPU overlooked wrong data that was put in its own memory as a test");
    }
    device->fill(memory.get() + offset, pattern);
    std::optional<Mismatch> mismatch = compare();
    progress.enter(Phase::Completed);
    return mismatch;
  }

  void exportToPeers(const Request& request, Reply& reply) {
    PeerTest test(*device, progress, request.launch_rank, request.peer_bytes);
    test.exportMemory(reply);
    peers.emplace(std::move(test));
  }

  void closePeers() {
    progress.begin({.activity = Activity::PeerCopy, .phase = Phase::Calling});
    peers.reset();
    progress.enter(Phase::Completed);
  }

  /// NCCL reads its settings in whichever of ncclGetUniqueId and ncclCommInitRank comes first.
  const Nccl& beginInit(const Request& request) {
    progress.begin({.activity = Activity::Init, .phase = Phase::Calling});
    const Nccl& library = resultOf(Task::Identify, nccl);
    if (request.shares_gpu && !std::exchange(sharing_allowed, true)) {
      for (const auto& [key, value] : gpuSharingSettings(identity.nccl_version, request, currentEnvironment())) {
        if (setenv(key.c_str(), value.c_str(), 1) != 0) throw systemError("setting " + key);
      }
    }
    return library;
  }

  std::string uniqueId(const Request& request) {
    const Nccl& library = beginInit(request);
    NcclUniqueId id{};
    library.call(library.getUniqueId, &id);
    progress.enter(Phase::Preparing);  // The communicator is still to come.
    return {id.bytes.data(), id.bytes.size()};
  }

  void init(const Request& request) {
    const Nccl& library = beginInit(request);
    NcclUniqueId id{};
    if (request.handle.size() != id.bytes.size()) throw Error(ErrorKind::Input, "the handle is not an NCCL unique id");
    request.handle.copy(id.bytes.data(), id.bytes.size());
    Communicator created{.nccl = &library, .rank = request.rank, .ranks = request.ranks};
    library.call(library.commInitRank, &created.handle, request.ranks, id, request.rank);
    communicator = created;
    sweep_runner.emplace(*device, progress);
    progress.enter(Phase::Completed);
  }

  void sweep(const Request& request, Reply& reply) {
    const SweepPlan plan = planSweep(request.workload, request.seed, resultOf(Task::Init, communicator), identity);
    resultOf(Task::Init, sweep_runner).sweep(plan, request.workload, reply);
  }

  void teardown() {
    progress.begin({.activity = Activity::Teardown, .phase = Phase::Calling});
    if (replay_runner) replay_runner->close();
    if (const auto ending = std::exchange(communicator, std::nullopt)) {
      ending->nccl->call(ending->nccl->commDestroy, ending->handle);
    }
    sweep_runner.reset();
    replay_runner.reset();
    progress.enter(Phase::Completed);
  }

  void perform(const Request& request, Reply& reply) {
    switch (request.task) {
      case Task::StandBy:
        return standBy(request);
      case Task::Configure:
        return configure(request.settings);
      case Task::Identify:
        identify(request);
        reply.identity = identity;
        return;
      case Task::Open:
        reply.mismatch = open();
        return;
      case Task::PeerExport:
        return exportToPeers(request, reply);
      case Task::HostCopy:
        return resultOf(Task::PeerExport, peers).copyThroughHost(reply);
      case Task::PeerCopy:
        return resultOf(Task::PeerExport, peers).copy(request, reply);
      case Task::PeerCheck:
        return resultOf(Task::PeerExport, peers).check(request, reply);
      case Task::PeerClose:
        return closePeers();
      case Task::UniqueId:
        reply.handle = uniqueId(request);
        return;
      case Task::Init:
        return init(request);
      case Task::Sweep:
        return sweep(request, reply);
      case Task::Split:
        return replay_runner.emplace(*device, progress, resultOf(Task::Init, communicator), request.part).split();
      case Task::Reserve:
        reply.note = resultOf(Task::Split, replay_runner).reserve(identity);
        return;
      case Task::Replay:
        reply.mismatch = resultOf(Task::Split, replay_runner).run(request.seed);
        return;
      case Task::Teardown:
        return teardown();
      default:
        throw Error(ErrorKind::Usage, "'" + name(request.task) + "' is not GPU work");
    }
  }
};

}  // namespace

Executor makeExecutor(std::unique_ptr<Device> device, StepPublisher publish) {
  const std::shared_ptr<GpuTasks> tasks(new GpuTasks{std::move(device), Progress(std::move(publish))});
  return [tasks](const Request& request) {
    Reply reply;
    reply.error = errorOf([&] { tasks->perform(request, reply); });
    return reply;
  };
}

}  // namespace ncclprobe::collectives
