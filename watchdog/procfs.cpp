#include "watchdog/procfs.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <cinttypes>
#include <filesystem>
#include <future>
#include <thread>

#include "base/text.hpp"
#include "base/waiting.hpp"

namespace ncclprobe::watchdog {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries(const std::string& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

std::set<std::string> mappedFiles(int pid) {
  std::set<std::string> paths;
  for (const Mapping& mapping : mappingsOf(pid)) paths.insert(mapping.path);
  paths.erase("");
  return paths;
}

}  // namespace

std::string readProcFile(const std::string& path) {
  constexpr size_t kMostBytes = 64 << 20;
  std::string text;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file) readAvailable(file.get(), text, kMostBytes);
  return text;
}

std::vector<std::string> procValues(const std::string& path, std::string_view label) {
  for (const std::string& line : split(readProcFile(path), '\n')) {
    const size_t colon = line.find(':');
    if (colon != std::string::npos && trim(line.substr(0, colon)) == label) return words(line.substr(colon + 1));
  }
  return {};
}

uint64_t procCounter(const std::string& path, std::string_view label) {
  const std::vector<std::string> values = procValues(path, label);
  return values.empty() ? 0 : parseNumber<uint64_t>(values.front()).value_or(0);
}

/// The file reads "PID (NAME) STATE PARENT ...", where the name may itself hold spaces and parentheses.
Stat readStat(const std::string& folder) {
  enum Column : size_t { kState, kParent, kFlags = 6, kUserTicks = 11, kSystemTicks, kStart = 19, kWaitStatus = 49 };
  constexpr unsigned kExiting = 4;
  const std::string text = readProcFile(folder + "/stat");
  const size_t name = text.find('(') + 1;
  const size_t close = text.rfind(')');
  const std::vector<std::string> fields = words(text.substr(close + 1));
  if (fields.size() <= kStart) return {};
  const auto number = [&](Column column) { return parseNumber<int64_t>(fields[column]).value_or(0); };
  Stat stat{text.substr(name, close - name), fields[kState], static_cast<int>(number(kParent)), fields[kStart]};
  const auto seconds = [&](Column column) {
    return static_cast<double>(number(column)) / static_cast<double>(sysconf(_SC_CLK_TCK));
  };
  stat.user_seconds = seconds(kUserTicks);
  stat.cpu_seconds = stat.user_seconds + seconds(kSystemTicks);
  if ((number(kFlags) & kExiting) != 0 && fields.size() > kWaitStatus) {
    const auto status = static_cast<int>(number(kWaitStatus));
    stat.exit = WIFSIGNALED(status) ? ExitStatus{.signal = WTERMSIG(status)} : ExitStatus{.code = WEXITSTATUS(status)};
  }
  return stat;
}

std::vector<int> processIds() {
  std::vector<int> pids;
  for (const auto& entry : entries("/proc")) {
    if (const auto pid = parseNumber<int>(entry.filename().string())) pids.push_back(*pid);
  }
  return pids;
}

bool isStopped(int pid) {
  const std::string state = readStat(fmt::format("/proc/{}", pid)).state;
  if (state == "T" || state == "t") return true;
  return std::ranges::any_of(split(readProcFile(fmt::format("/proc/{}/cgroup", pid)), '\n'), [](const auto& line) {
    const std::string group = line.substr(std::min(line.find('/'), line.size()));
    if (line.starts_with("0::")) return contains(readProcFile("/sys/fs/cgroup" + group + "/cgroup.events"), "frozen 1");
    return contains(line, ":freezer:") &&
           readProcFile("/sys/fs/cgroup/freezer" + group + "/freezer.state") == "FROZEN\n";
  });
}

double secondsAsleep(int pid) {
  const auto lastRun = [](const std::string& folder) {
    const std::vector<std::string> values = procValues(folder + "/sched", "se.exec_start");
    return values.empty() ? 0 : parseNumber<double>(values.front()).value_or(0) / 1000;
  };
  const double theirs = lastRun(fmt::format("/proc/{}", pid));
  return theirs > 0 ? std::max(lastRun("/proc/thread-self") - theirs, 0.0) : 0;
}

bool sharesNamespace(int pid, std::string_view kind) {
  std::error_code error;
  return fs::read_symlink(fmt::format("/proc/{}/ns/{}", pid, kind), error) ==
         fs::read_symlink(fmt::format("/proc/self/ns/{}", kind), error);
}

std::vector<Mapping> mappingsOf(int pid) {
  std::vector<Mapping> mappings;
  for (const std::string& line : split(readProcFile(fmt::format("/proc/{}/maps", pid)), '\n')) {
    Mapping mapping;
    if (std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64, &mapping.start, &mapping.end,
                    &mapping.offset) != 3)
      continue;
    mapping.path = line.substr(std::min(line.find('/'), line.size()));
    mappings.push_back(std::move(mapping));
  }
  return mappings;
}

Descriptor openMappedFile(int pid, const std::string& path) {
  // Opening a device could have effects, so the file is looked at first.
  const Descriptor place(::open(fmt::format("/proc/{}/root{}", pid, path).c_str(), O_PATH | O_CLOEXEC));
  struct stat status {};
  if (!place || fstat(place.get(), &status) != 0 || !S_ISREG(status.st_mode)) return {};
  return Descriptor(::open(fmt::format("/proc/self/fd/{}", place.get()).c_str(), O_RDONLY | O_CLOEXEC));
}

std::vector<int> threadIds(int pid) {
  std::vector<int> tids;
  for (const auto& task : entries(fmt::format("/proc/{}/task", pid))) {
    if (const auto tid = parseNumber<int>(task.filename().string())) tids.push_back(*tid);
  }
  std::sort(tids.begin(), tids.end(), [pid](int a, int b) { return std::pair(a != pid, a) < std::pair(b != pid, b); });
  return tids;
}

ThreadDump readThread(int pid, int tid) {
  const std::string folder = fmt::format("/proc/{}/task/{}", pid, tid);
  const Stat stat = readStat(folder);
  const std::string wchan(trim(readProcFile(folder + "/wchan")));
  return {.tid = tid, .name = stat.name, .state = stat.state, .wchan = wchan == "0" ? "" : wchan};
}

std::vector<ThreadDump> readThreads(int pid) {
  std::vector<ThreadDump> threads;
  for (const int tid : threadIds(pid)) {
    ThreadDump thread = readThread(pid, tid);
    if (!thread.state.empty()) threads.push_back(std::move(thread));
  }
  return threads;
}

std::vector<ProcessId> processTree(int pid) {
  std::multimap<int, ProcessId> children;
  std::vector<ProcessId> tree;
  for (const int other : processIds()) {
    const Stat stat = readStat(fmt::format("/proc/{}", other));
    if (other == pid) {
      tree.push_back({pid, stat.start});
    } else {
      children.emplace(stat.parent, ProcessId{other, stat.start});
    }
  }
  for (size_t next = 0; next < tree.size(); ++next) {
    const auto [first, last] = children.equal_range(tree[next].pid);
    for (auto child = first; child != last; ++child) tree.push_back(child->second);
  }
  return tree;
}

bool isRunning(const ProcessId& process) {
  const Stat stat = readStat(fmt::format("/proc/{}", process.pid));
  return !stat.start.empty() && stat.start == process.start && stat.state != "Z";
}

Environment environmentOf(int pid) {
  Environment environment;
  for (const std::string& entry : split(readProcFile(fmt::format("/proc/{}/environ", pid)), '\0')) {
    const size_t equals = entry.find('=');
    if (equals != std::string::npos) environment.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return environment;
}

std::set<std::string> filesInUse(int pid, Seconds cap) {
  std::set<std::string> paths;
  for (const auto& link : entries(fmt::format("/proc/{}/fd", pid))) {
    std::error_code error;
    const fs::path target = fs::read_symlink(link, error);
    if (!error) paths.insert(target.string());
  }
  std::packaged_task<std::set<std::string>()> task([pid] { return mappedFiles(pid); });
  auto mapped = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return paths;  // No thread could be started.
  }
  if (mapped.wait_for(cap) == std::future_status::ready) paths.merge(mapped.get());
  return paths;
}

}  // namespace ncclprobe::watchdog
