#include "repro/live/process_sampler.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/stat.h>

#include <filesystem>
#include <future>

#include "base/text.hpp"
#include "evidence/live/nccl_memory.hpp"
#include "evidence/live/stack_reading.hpp"
#include "launch/launcher.hpp"
#include "model/rank.hpp"
#include "repro/live/flight_recorder_pipe.hpp"
#include "repro/live/stack_sampler.hpp"
#include "watchdog/debug_info.hpp"
#include "watchdog/job_processes.hpp"
#include "watchdog/process_memory.hpp"
#include "watchdog/recorded_process.hpp"

namespace ncclprobe::repro {
namespace {

constexpr Seconds kBetweenReadings{0.1};
/// Most running jobs move within this time, and their stacks are then never read.
constexpr Seconds kBeforeStacks{0.5};
constexpr Seconds kBeforeDump{1};

/// This process takes on the other's host name, where it may.
std::string hostNameOf(int pid) {
  const Descriptor names(open(fmt::format("/proc/{}/ns/uts", pid).c_str(), O_RDONLY | O_CLOEXEC));
  if (names) setns(names.get(), CLONE_NEWUTS);
  return thisHost();
}

std::string jobNameOf(const Environment& environment, int pid) {
  if (const auto port = lookup(environment, "MASTER_PORT")) {
    const std::string master = lookup(environment, "MASTER_ADDR").value_or("");
    std::error_code ignored;
    const std::string network = std::filesystem::read_symlink(fmt::format("/proc/{}/ns/net", pid), ignored);
    const bool loopback = master == "localhost" || master.starts_with("127.") || master == "::1";
    return fmt::format("{}:{}", loopback ? bootId() + network : master, *port);
  }
  std::string job = launch::jobTask(environment).job;
  if (!job.empty()) return job;
  // A script that numbers its ranks by hand may start each through a wrapper.
  const int size = watchdog::launcherRankIn(environment).second;
  return fmt::format("{} {} {}", bootId(), size,
                     size > 0 ? getsid(pid) : watchdog::readStat(fmt::format("/proc/{}", pid)).parent);
}

class ProcessSampler {
 public:
  ProcessSampler(int pid, std::function<void(const ProcessSample&)> publish)
      : folder_(fmt::format("/proc/{}", pid)), publish_(std::move(publish)), stacks_(pid), sample_{.pid = pid} {}

  void run(Seconds window, Depth depth) {
    identify();
    loadLayout();
    readNccl();
    publish();
    std::optional<FlightRecorderRequest> request;
    bool stacksTaken = false;
    while (since(start_) < window && !sample_.moved && sample_.state != ProcessState::Gone) {
      // Without NCCL's counters, the stacks are all that can show movement.
      if (depth >= Depth::Stacks && !stacksTaken &&
          (!sample_.memory_read || since(start_) > std::min(kBeforeStacks, window / 4))) {
        takeStacks();
        stacksTaken = true;
      }
      if (depth == Depth::FlightRecorder && !request && since(start_) > kBeforeDump)
        request.emplace(sample_.pid, sample_.rank, environment_);
      sample_.moved |= stacks_.blockedCallReturns(kBetweenReadings);
      readNccl();
      readUsage();
    }
    if (depth >= Depth::Stacks && !sample_.moved && sample_.state != ProcessState::Gone) {
      takeStacks();
      readNccl();
    }
    if (request) sample_.dump_file = request->answer();
    publish();
  }

 private:
  void identify() {
    process_ = {sample_.pid, watchdog::readStat(folder_).start};
    sample_.host = hostNameOf(sample_.pid);
    const std::vector<std::string> pids = watchdog::procValues(folder_ + "/status", "NSpid");
    sample_.inner_pid = pids.empty() ? sample_.pid : parseNumber<int>(pids.back()).value_or(0);
    firstBytes_ = fileBytes();
    firstCpu_ = mainThread().cpu_seconds;
    publish();
    environment_ = watchdog::environmentOf(sample_.pid);
    std::tie(sample_.rank, sample_.world_size) = watchdog::launcherRankIn(environment_);
    sample_.job = jobNameOf(environment_, sample_.pid);
    sample_.settings = reportableSettings(environment_);
  }

  void loadLayout() {
    for (const watchdog::Mapping& mapping : watchdog::mappingsOf(sample_.pid)) {
      python_ |= contains(mapping.path.substr(mapping.path.rfind('/') + 1), "python");
      if (mapping.offset != 0 || !watchdog::isNcclLibrary(mapping.path) || !libraries_.insert(mapping.path).second)
        continue;
      if (sample_.nccl_path.empty()) sample_.nccl_path = mapping.path;
      try {
        if (!memory_) memory_.emplace(sample_.pid);
        const Descriptor library = watchdog::openMappedFile(sample_.pid, mapping.path);
        if (!library) throw Error(ErrorKind::Library, "its file has been replaced or cannot be opened");
        layouts_.emplace(mapping.path, watchdog::readLayout(library, mapping.start, evidence::ncclLayoutRequest()));
      } catch (const Error& error) {
        noteUnread(mapping.path, error);
      }
    }
    if (libraries_.empty())
      obstacle_ = "NCCL's memory was not read, because no libnccl.so is loaded; it may be linked statically";
    if (lookup(environment_, "NCCL_RAS_ENABLE") == "0") {
      layouts_.clear();
      obstacle_ = "NCCL's memory was not read: with NCCL_RAS_ENABLE=0, NCCL keeps no list of its communicators";
    }
  }

  void noteUnread(const std::string& library, const Error& error) {
    obstacle_ = error.kind() == ErrorKind::System
                    ? "NCCL's memory and the stacks were not read, for lack of the right to ptrace: run this as root, "
                      "or in a container with CAP_SYS_PTRACE"
                    : fmt::format("the memory of {} was not read: {}", library, error.what());
  }

  /// A process can hold two copies of NCCL. The one that has communicators counts.
  void readNccl() {
    const auto read = [&](uint64_t address, size_t size) { return memory_ ? memory_->read(address, size) : ""; };
    for (const auto& [library, layout] : layouts_) {
      try {
        evidence::NcclState state = evidence::readNcclState(layout, read);
        const auto [last, first] = progress_.try_emplace(library, state.progress);
        sample_.moved |= std::exchange(last->second, state.progress) != state.progress;
        sample_.memory_read = true;
        if (state.communicators.empty() && library != sample_.nccl_path) continue;
        sample_.communicators = std::move(state.communicators);
        sample_.nccl_version = state.version;
        sample_.nccl_path = library;
      } catch (const Error& error) {  // A running job changes its tables under us, so the next reading may succeed.
        noteUnread(library, error);
      }
    }
  }

  /// What a process does counts only if both of its dumps show it.
  void takeStacks() {
    auto python = std::async(std::launch::async, takePythonStack, sample_.pid);
    const ProcessDump& dump = sample_.native_stack.emplace(stacks_.takeNative());
    const PythonStack interpreted = python.get();
    if (!interpreted.frames.empty()) sample_.python_stack = interpreted.frames;
    pythonObstacle_ = python_ && sample_.python_stack.empty() && dump.stack_error.empty() ? interpreted.obstacle : "";
    const evidence::StackReading reading = evidence::readStacks(dump.threads, sample_.python_stack);
    if (reading.doing != Doing::Other || (!dump.threads.empty() && !dump.threads.front().frames.empty()))
      sample_.doing = std::min(sample_.doing.value_or(reading.doing), reading.doing);
    sample_.collective = reading.collective;
    sample_.place = reading.place;
    sample_.slow_work = reading.slow_work;
    publish();
  }

  [[nodiscard]] watchdog::Stat mainThread() const {
    return watchdog::readStat(fmt::format("{}/task/{}", folder_, sample_.pid));
  }
  [[nodiscard]] uint64_t fileBytes() const {
    return watchdog::procCounter(folder_ + "/io", "rchar") + watchdog::procCounter(folder_ + "/io", "wchar");
  }

  void readUsage() {
    if (!watchdog::isRunning(process_)) {
      sample_.state = ProcessState::Gone;
      return;
    }
    // A debugger or another `attach` may hold it for a moment, so it counts as stopped only if it always is.
    alwaysStopped_ &= watchdog::isStopped(sample_.pid);
    sample_.state = alwaysStopped_ ? ProcessState::Stopped : ProcessState::Running;
    sample_.file_bytes = std::max(fileBytes(), firstBytes_) - firstBytes_;
    sample_.cpu_seconds = mainThread().cpu_seconds - firstCpu_;
    sample_.asleep_seconds = mainThread().state == "R" ? 0 : watchdog::secondsAsleep(sample_.pid);
  }

  void publish() {
    readUsage();
    sample_.time = watchdog::wallTime();
    sample_.seconds = since(start_).count();
    sample_.unseen.clear();
    if (!sample_.memory_read && !obstacle_.empty()) sample_.unseen.push_back(obstacle_);
    if (!pythonObstacle_.empty()) sample_.unseen.push_back(pythonObstacle_);
    publish_(sample_);
  }

  std::string folder_;
  std::function<void(const ProcessSample&)> publish_;
  StackSampler stacks_;
  ProcessSample sample_;
  Instant start_ = now();
  watchdog::ProcessId process_;
  Environment environment_;
  std::optional<watchdog::ProcessMemory> memory_;
  std::set<std::string> libraries_;
  std::map<std::string, MemoryLayout> layouts_;  ///< These two are by the library's path.
  std::map<std::string, uint64_t> progress_;
  std::string obstacle_;
  std::string pythonObstacle_;
  uint64_t firstBytes_ = 0;
  double firstCpu_ = 0;
  bool python_ = false;
  bool alwaysStopped_ = true;
};

}  // namespace

void observeProcess(int pid, Seconds window, Depth depth, const std::function<void(const ProcessSample&)>& publish) {
  ProcessSampler(pid, publish).run(window, depth);
}

}  // namespace ncclprobe::repro
