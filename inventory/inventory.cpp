#include "inventory/inventory.hpp"

#include <fmt/core.h>
#include <sys/utsname.h>

#include <algorithm>
#include <future>
#include <thread>

#include "base/error.hpp"
#include "inventory/libraries.hpp"
#include "inventory/parts.hpp"
#include "model/rank.hpp"

namespace ncclprobe::inventory {
namespace {

using Gpus = std::vector<GpuFacts>;

std::string hostName(const SystemFiles& files) {
  if (auto name = files.read("/proc/sys/kernel/hostname")) return *name;
  utsname system{};
  return files.live() && ::uname(&system) == 0 ? system.nodename : "";
}

/// In a container, NVML's pid may belong to another process. So a process is named only if it has the driver mapped.
std::string gpuProcessName(const SystemFiles& files, int pid) {
  const auto maps = files.read(fmt::format("/proc/{}/maps", pid));
  if (maps && !contains(*maps, "/dev/nvidia") && !contains(*maps, "libcuda")) return {};
  return files.read(fmt::format("/proc/{}/comm", pid)).value_or("");
}

/// The thread is detached, because a call into a stuck driver cannot be cancelled.
std::future<Gpus> startReadingGpus(const std::string& library) {
  std::packaged_task<Gpus()> task([library] { return readGpus(library); });
  auto gpus = task.get_future();
  std::thread(std::move(task)).detach();
  return gpus;
}

void addGpus(HostFacts& host, std::future<Gpus> gpus, const Machine& machine) {
  if (gpus.wait_for(machine.nvml_cap) != std::future_status::ready) {
    host.nvml_hung = true;
    host.nvml_error = fmt::format("NVML did not answer within {:g} s", machine.nvml_cap.count());
    return;
  }
  try {
    host.gpus = gpus.get();
  } catch (const Error& error) {
    constexpr int kLibraryVersionMismatch = 18;
    host.nvml_error = error.what();
    host.nvml_mismatch = error.code() == kLibraryVersionMismatch;
  }
  for (GpuFacts& gpu : host.gpus) {
    for (GpuProcess& process : gpu.processes) process.name = gpuProcessName(machine.files, process.pid);
  }
}

std::optional<int64_t> softLimit(const std::string& limits, std::string_view label) {
  const auto columns = words(valueAfter(limits, label));
  if (columns.empty()) return std::nullopt;
  return columns.front() == "unlimited" ? kUnlimited : parseNumber<int64_t>(columns.front());
}

/// Reads the files as NCCL does: nothing is trimmed or unquoted, and the first value of a key wins.
Environment fileSettings(const Machine& machine) {
  std::string own = machine.variable("NCCL_CONF_FILE");
  if (own.empty()) own = machine.variable("HOME") + "/.nccl.conf";
  Environment settings;
  for (const std::string& file : {own, std::string("/etc/nccl.conf")}) {
    for (const std::string& line : split(machine.files.readBytes(file, 1 << 20).value_or(""), '\n')) {
      const size_t equals = line.find('=');
      if (equals != std::string::npos) settings.emplace(line.substr(0, equals), line.substr(equals + 1));
    }
  }
  return reportableSettings(settings);
}

std::string netPlugin(const Machine& machine, const Environment& fromFiles) {
  const auto chosen = lookup(machine.environment, "NCCL_NET_PLUGIN");
  const std::string names = chosen ? *chosen : lookup(fromFiles, "NCCL_NET_PLUGIN").value_or("libnccl-net.so");
  if (lowerCase(names) == "none") return {};
  for (const std::string& name : split(names, ',')) {
    for (const std::string& file : {name, "libnccl-net-" + name + ".so"}) {
      if (std::string path = findWithLoader(machine, file); !path.empty()) return path;
    }
  }
  return {};
}

/// An entry such as -1 is the usual way to end the list on purpose.
int gpusAskedFor(const Machine& machine) {
  const auto entries = split(machine.variable("CUDA_VISIBLE_DEVICES"), ',');
  const auto ends = [](const std::string& entry) { return trim(entry).empty() || trim(entry).starts_with('-'); };
  return static_cast<int>(std::ranges::find_if(entries, ends) - entries.begin());
}

}  // namespace

HostFacts inspectHost(const Machine& machine) {
  const SystemFiles& files = machine.files;
  auto gpus = startReadingGpus(machine.nvml);
  HostFacts host{.name = hostName(files), .platform = readPlatform(files), .rdma = readRdma(files)};
  host.pci = readPciTree(files, host.rdma.ports);
  for (const PciDevice& device : host.pci) {
    if (device.kind == PciKind::Gpu) host.nvidia_pci.push_back(device.address);
  }
  addDriverFacts(host, files);
  std::error_code error;
  if (const auto shm = std::filesystem::space(files.locate("/dev/shm"), error); !error && shm.capacity > 0) {
    host.shm_bytes = shm.capacity;
    host.shm_free_bytes = shm.available;
  }
  const PythonEnvironment python = findPython(machine).value_or(PythonEnvironment{});
  host.python = python.prefix;
  host.libraries = findLibraries(machine, python);
  host.rdma.verbs_library = std::ranges::count(host.libraries, "libibverbs", &Library::name) > 0;
  addGpus(host, std::move(gpus), machine);
  return host;
}

HostActivity readActivity(const Machine& machine) {
  HostActivity activity{.ports = readPortActivity(machine.files)};
  try {
    activity.gpus = readGpuActivity(machine.nvml);
  } catch (const Error&) {
    return activity;  // inspectHost says why.
  }
  return activity;
}

std::vector<Library> ncclCopies(const Machine& machine) {
  std::vector<Library> libraries = findLibraries(machine, findPython(machine).value_or(PythonEnvironment{}));
  std::erase_if(libraries, [](const Library& library) { return library.name != "libnccl"; });
  return libraries;
}

Reply identifyRank(const std::optional<Machine>& machine, const std::string& python, const std::string& named,
                   const std::function<Reply(const std::string& library)>& load) {
  NcclChoice choice;
  std::optional<WorkError> refusal;
  try {
    choice = chooseNccl(machine.value_or(Machine{.python = python}), named);
  } catch (const Error& error) {
    refusal = WorkError{error.kind(), error.code(), error.what()};
  }
  Reply reply = load(choice.library);
  if (!reply.identity) return reply;
  reply.identity->nccl_reason = choice.reason;
  if (refusal) reply.identity->nccl_error = refusal;
  if (machine) reply.identity->process = inspectProcess(*machine);
  return reply;
}

bool namesProfilerPlugin(const Machine& machine) {
  return machine.environment.contains("NCCL_PROFILER_PLUGIN") ||
         fileSettings(machine).contains("NCCL_PROFILER_PLUGIN") ||
         !findWithLoader(machine, "libnccl-profiler.so").empty();
}

ProcessFacts inspectProcess(const Machine& machine) {
  const std::string limits = machine.files.read("/proc/self/limits").value_or("");
  ProcessFacts process{.cpus = valueAfter(machine.files.read("/proc/self/status").value_or(""), "Cpus_allowed_list"),
                       .gpus_asked = gpusAskedFor(machine),
                       .open_files = softLimit(limits, "Max open files"),
                       .locked_bytes = softLimit(limits, "Max locked memory"),
                       .file_settings = fileSettings(machine)};
  process.net_plugin = netPlugin(machine, process.file_settings);
  return process;
}

}  // namespace ncclprobe::inventory
