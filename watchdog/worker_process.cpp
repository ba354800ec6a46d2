#include "watchdog/worker_process.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"
#include "watchdog/procfs.hpp"

namespace ncclprobe::watchdog {
namespace {

constexpr size_t kMostOutputPerCall = 256 << 10;
constexpr off_t kMostScratch = 4 << 20;
constexpr Seconds kStopCap{0.1};
constexpr Seconds kListingCap{0.5};

/// A signal to the whole process can wait on one thread that is deep in the driver, while the others run on.
void stopThreads(int pid) {
  for (const int tid : threadIds(pid)) ::syscall(SYS_tgkill, pid, tid, SIGSTOP);
  const auto halted = [](const ThreadDump& thread) { return thread.state == "T" || thread.state == "Z"; };
  waitUntil([&] { return std::ranges::all_of(readThreads(pid), halted); }, kStopCap);
}

/// Takes over the descriptors that the supervisor passed, and gives the one for messages.
Descriptor claimDescriptors() {
  if (!StatusPage::isPage(kStatusDescriptor))
    throw Error(ErrorKind::Usage, "a worker is started by ncclprobe itself, not by hand");
  for (const int fd : {kMessageDescriptor, kStatusDescriptor, kScratchDescriptor}) ::fcntl(fd, F_SETFD, FD_CLOEXEC);
  ::prctl(PR_SET_PTRACER, ::getppid());  // This fails harmlessly on a kernel without Yama.
  return Descriptor(kMessageDescriptor);
}

}  // namespace

void removeIfNcclSegment(const std::string& path) {
  constexpr std::string_view kPrefix = "/dev/shm/nccl-";
  constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.";
  if (!path.starts_with(kPrefix) || path.find_first_not_of(kNameCharacters, kPrefix.size()) != std::string::npos)
    return;
  struct stat file {};
  if (::lstat(path.c_str(), &file) == 0 && S_ISREG(file.st_mode) && file.st_uid == ::geteuid()) ::unlink(path.c_str());
}

WorkerProcess::WorkerProcess(const std::vector<std::string>& command, const Environment& environment,
                             SocketPair sockets, OutputPipe pipe)
    : channel_(std::move(sockets.ours)),
      output_(std::move(pipe.reader)),
      child_(command, environment,
             {pipe.writer.get(), pipe.writer.get(), sockets.theirs.get(), statusFile_.get(), scratch_.get()}) {}

std::vector<int> WorkerProcess::descriptors() const {
  std::vector<int> open;
  if (!channel_.ended()) open.push_back(channel_.descriptor());
  if (output_) open.push_back(output_.get());
  return open;
}

void WorkerProcess::send(const std::string& message) {
  channel_.queue(message);
  channel_.flush();
}

std::optional<std::string> WorkerProcess::receive() {
  channel_.flush();
  return channel_.receive();
}

std::string WorkerProcess::readOutput() {
  std::string text;
  if (output_ && !readAvailable(output_.get(), text, kMostOutputPerCall)) output_ = {};
  return text;
}

std::string WorkerProcess::readScratch() const {
  struct stat file {};
  if (::fstat(scratch_.get(), &file) != 0) return {};
  std::string text(std::min(file.st_size, kMostScratch), '\0');
  text.resize(std::max<ssize_t>(::pread(scratch_.get(), text.data(), text.size(), 0), 0));
  return text;
}

bool WorkerProcess::stopped() const { return readThread(pid(), pid()).state == "T"; }

void WorkerProcess::kill(const std::vector<std::string>& alsoRemove) {
  std::set<std::string> files;
  if (!std::exchange(killed_, true) && !exitStatus()) {
    stopThreads(pid());  // A stopped worker makes no file between the listing and its death.
    files = filesInUse(pid(), kListingCap);
  }
  child_.signal(SIGKILL);
  for (const auto& path : files) removeIfNcclSegment(path);
  for (const auto& path : alsoRemove) removeIfNcclSegment(path);
}

SupervisorLink::SupervisorLink()
    : channel_(claimDescriptors()), heartbeat_([this](const std::stop_token& stop) {
        ::pthread_setname_np(::pthread_self(), "heartbeat");
        for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(50))) {
          const std::lock_guard lock(pageMutex_);
          page_.beat();
        }
      }) {}

std::optional<std::string> SupervisorLink::receive() {
  while (true) {
    auto message = channel_.receive();
    if (message || channel_.ended()) return message;
    waitFor(kMessageDescriptor, POLLIN, Instant::max());
  }
}

void SupervisorLink::send(const std::string& message) {
  const std::lock_guard lock(sendMutex_);
  channel_.queue(message);
  while (!channel_.flush()) waitFor(kMessageDescriptor, POLLOUT, Instant::max());
}

void SupervisorLink::publish(const Step& step) {
  const std::lock_guard lock(pageMutex_);
  page_.publish(step);
}

}  // namespace ncclprobe::watchdog
