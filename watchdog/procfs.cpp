#include "watchdog/procfs.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <future>
#include <thread>

#include "model/text.hpp"
#include "watchdog/child_process.hpp"

namespace ncclprobe::watchdog {
namespace {

namespace fs = std::filesystem;

std::string readFile(const std::string& path) {
  constexpr size_t kMostBytes = 64 << 20;
  std::string text;
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file) readAvailable(file.get(), text, kMostBytes);
  return text;
}

std::vector<fs::path> entries(const std::string& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

std::set<std::string> openFiles(int pid) {
  std::set<std::string> paths;
  for (const auto& link : entries(fmt::format("/proc/{}/fd", pid))) {
    std::error_code error;
    const fs::path target = fs::read_symlink(link, error);
    if (!error) paths.insert(target.string());
  }
  return paths;
}

std::set<std::string> mappedFiles(int pid) {
  std::set<std::string> paths;
  for (const auto& line : split(readFile(fmt::format("/proc/{}/maps", pid)), '\n')) {
    if (const size_t start = line.find('/'); start != std::string::npos) paths.insert(line.substr(start));
  }
  return paths;
}

}  // namespace

std::vector<int> threadIds(int pid) {
  std::vector<int> tids;
  for (const auto& task : entries(fmt::format("/proc/{}/task", pid))) {
    if (const auto tid = parseNumber<int>(task.filename().string())) tids.push_back(*tid);
  }
  std::sort(tids.begin(), tids.end(), [pid](int a, int b) { return std::pair(a != pid, a) < std::pair(b != pid, b); });
  return tids;
}

ThreadDump readThread(int pid, int tid) {
  ThreadDump thread{.tid = tid};
  // "TID (NAME) STATE ...", where the name may itself hold spaces and parentheses.
  const std::string stat = readFile(fmt::format("/proc/{}/task/{}/stat", pid, tid));
  const size_t open = stat.find('(');
  const size_t close = stat.rfind(')');
  if (close == std::string::npos || open > close || close + 2 >= stat.size()) return thread;
  thread.name = stat.substr(open + 1, close - open - 1);
  thread.state = stat.substr(close + 2, 1);
  const std::string wchan = readFile(fmt::format("/proc/{}/task/{}/wchan", pid, tid));
  if (trim(wchan) != "0") thread.wchan = trim(wchan);
  return thread;
}

std::vector<ThreadDump> readThreads(int pid) {
  std::vector<ThreadDump> threads;
  for (const int tid : threadIds(pid)) {
    ThreadDump thread = readThread(pid, tid);
    if (!thread.state.empty()) threads.push_back(std::move(thread));
  }
  return threads;
}

std::set<std::string> filesInUse(int pid, Seconds cap) {
  std::set<std::string> paths = openFiles(pid);
  std::packaged_task<std::set<std::string>()> task([pid] { return mappedFiles(pid); });
  auto mapped = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return paths;  // Out of threads.
  }
  if (mapped.wait_for(cap) == std::future_status::ready) paths.merge(mapped.get());
  return paths;
}

}  // namespace ncclprobe::watchdog
