// A worker that does, or misbehaves, as each message says. With arguments it is the unwinder.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <thread>

#include "base/error.hpp"
#include "watchdog/dump.hpp"
#include "watchdog/status_page.hpp"
#include "watchdog/worker_process.hpp"

namespace ncclprobe::watchdog {
namespace {

[[noreturn]] void waitForever(SupervisorLink& link) {
  link.send("waiting");
  while (true) ::pause();
}

[[noreturn]] void neverFinish(SupervisorLink& link) {
  link.publish({.activity = Activity::Collective, .phase = Phase::Enqueued, .operation = 1});
  while (true) ::pause();
}

void crash() {
  std::signal(SIGSEGV, SIG_DFL);  // A sanitizer would catch it.
  std::raise(SIGSEGV);
}

[[noreturn]] void flood() {
  const std::string line(4096, 'x');
  while (true) std::fputs(line.c_str(), stdout);
}

[[noreturn]] void publishForever(SupervisorLink& link) {
  for (uint64_t n = 1;; ++n) link.publish({.operation = n, .bytes = n, .repeats = n});
}

/// The parent of a vfork sleeps in state D until its child ends.
void sleepInKernel() {
  alignas(16) static std::array<char, 65536> stack;
  ::clone([](void*) { return ::pause(); }, stack.data() + stack.size(), CLONE_VFORK | SIGCHLD, nullptr);
}

void useFile(const std::string& path, bool mapOnly) {
  const int fd = ::open(path.c_str(), O_RDWR | O_CREAT, 0600);
  if (!mapOnly) return;
  if (::ftruncate(fd, 1) != 0 || ::mmap(nullptr, 1, PROT_READ, MAP_SHARED, fd, 0) == MAP_FAILED)
    throw systemError(path);
  ::close(fd);
}

/// Keeps the newest few files open, and removes the older ones itself.
[[noreturn]] void makeFilesForever(const std::string& prefix) {
  std::array<Descriptor, 8> files;
  for (size_t n = 0;; ++n) {
    if (n >= files.size()) ::unlink((prefix + std::to_string(n - files.size())).c_str());
    files.at(n % files.size()) = Descriptor(::open((prefix + std::to_string(n)).c_str(), O_RDWR | O_CREAT, 0600));
  }
}

void obey(SupervisorLink& link, const std::string& order) {
  const std::string argument = order.substr(order.find(' ') + 1);
  if (order == "flood") flood();
  if (order == "publish") publishForever(link);
  if (order == "wait") waitForever(link);
  if (order.find("never finish") != std::string::npos) neverFinish(link);
  if (order == "stop") std::raise(SIGSTOP);
  if (order == "crash") crash();
  if (order == "sleep-in-kernel") std::thread(sleepInKernel).detach();
  if (order == "main-sleeps-in-kernel") sleepInKernel();
  if (order.starts_with("make-files ")) std::thread(makeFilesForever, argument).detach();
  if (order == "refuse-tracers" && ::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) throw systemError("ptrace");
  if (order == "garbage" && ::write(kMessageDescriptor, "\xff\xff\xff\xff", 4) != 4) throw systemError("write");
  if (order.starts_with("open ") || order.starts_with("map ")) useFile(argument, order.starts_with("map "));
  if (order.starts_with("log ")) std::ofstream(kWorkerOutputPath) << argument;
  if (order.starts_with("scratch ")) std::ofstream(kWorkerScratchPath) << argument;
  link.send(order);
}

}  // namespace
}  // namespace ncclprobe::watchdog

int main(int argc, char** argv) {
  namespace watchdog = ncclprobe::watchdog;
  if (argc == 2) return watchdog::printStacks(std::stoi(argv[1]));
  try {
    watchdog::SupervisorLink link;
    while (const auto order = link.receive()) watchdog::obey(link, *order);
    return 0;
  } catch (const ncclprobe::Error& error) {
    std::fputs(error.what(), stderr);
    return 3;
  }
}
