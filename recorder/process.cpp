// Starts this process's recorder, and hands its memory to `watch`.
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "base/descriptor.hpp"
#include "recorder/recorder.hpp"

namespace ncclprobe::recorder {
namespace {

int numberIn(const char* variable) {
  const char* text = std::getenv(variable);
  if (text == nullptr) return -1;
  char* end = nullptr;
  const long number = std::strtol(text, &end, 10);
  return end != text && *end == '\0' && number >= 0 && number <= INT32_MAX ? static_cast<int>(number) : -1;
}

void noteLauncher(Header& header) {
  for (const auto& [rank, size, local] : kLaunchers) {
    header.rank = numberIn(rank);
    header.world_size = numberIn(size);
    header.local_size = numberIn(local);
    if (header.rank >= 0) return;
  }
}

int connectTo(const char* name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = strnlen(name, sizeof address.sun_path - 1);
  std::memcpy(&address.sun_path[1], name, length);
  const int link = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length);
  ucred watch{};
  socklen_t watchSize = sizeof watch;
  if (connect(link, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      getsockopt(link, SOL_SOCKET, SO_PEERCRED, &watch, &watchSize) != 0 || watch.uid != geteuid()) {
    if (link >= 0) close(link);
    return -1;
  }
  if (watch.pid > 0) prctl(PR_SET_PTRACER, watch.pid);  // Its children read our stacks at a hang.
  return link;
}

Descriptor makeFile() {
  rlimit limit{};  // Growing past it would raise SIGXFSZ.
  if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < sizeof(SharedRecord)) return {};
  Descriptor file(memfd_create("ncclprobe-recorder", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file || ftruncate(file.get(), sizeof(SharedRecord)) != 0) return {};
  fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK);
  return file;
}

/// `watch` holds the memory too, so it outlives this process. No disk is behind it, so it cannot fault or block.
SharedRecord* mapRecord(const Descriptor& file) {
  void* address = mmap(nullptr, sizeof(SharedRecord), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (address == MAP_FAILED) return nullptr;
  auto* memory = static_cast<SharedRecord*>(address);
  memory->header = kEmptyHeader;
  noteLauncher(memory->header);
  memory->ring = {};  // Takes the page faults now, rather than in the job's calls.
  return memory;
}

/// Sends one byte, and with it the file's descriptor if there is one.
void sendFile(int link, int file) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof file)> control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1};
  if (file >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* rights = CMSG_FIRSTHDR(&message);
    rights->cmsg_len = CMSG_LEN(sizeof file);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &file, sizeof file);
  }
  sendmsg(link, &message, MSG_NOSIGNAL);
}

/// Gives null if there is no memory. `watch` hears of the process either way.
SharedRecord* shareRecord(int link) {
  const Descriptor file = makeFile();
  SharedRecord* memory = file ? mapRecord(file) : nullptr;
  sendFile(link, memory != nullptr ? file.get() : -1);
  return memory;
}

/// Nothing in it is ever destroyed: the job may call NCCL from its own exit handlers.
struct Process {
  std::mutex starting;
  std::atomic<bool> started = false;
  std::atomic<Recorder*> recorder = nullptr;
  int socket = -1;         ///< It stays open, so that its closing tells `watch` when this process died.
  ino_t socket_inode = 0;  ///< The job may close the socket, and get its number again for a file of its own.
  bool has_handlers = false;
};

Process& process() {
  static constinit Process state;
  return state;
}

ino_t inodeOf(int socket) {
  struct stat status {};
  return fstat(socket, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

/// A child must not write to its parent's record. If it uses NCCL itself, it gets its own.
void resetInChild() {
  if (process().socket >= 0 && inodeOf(process().socket) == process().socket_inode) close(process().socket);
  new (&process()) Process{.has_handlers = true};
}

void atExit(int code, void* /*unused*/) {
  record(false, [&](Recorder& recorder) { recorder.noteExit(code); });
}

void startRecorder(Process& state) {
  const Lock lock(state.starting);
  if (state.started) return;
  const char* name = std::getenv(kSocketVariable);
  state.socket = name == nullptr ? -1 : connectTo(name);
  state.socket_inode = inodeOf(state.socket);
  SharedRecord* memory = state.socket < 0 ? nullptr : shareRecord(state.socket);
  if (state.socket >= 0 && !state.has_handlers) {
    pthread_atfork(nullptr, nullptr, resetInChild);
    on_exit(atExit, nullptr);
    state.has_handlers = true;
  }
  try {
    if (memory != nullptr) state.recorder = new Recorder(*memory);
  } catch (const std::bad_alloc&) {
    memory->header.overflowed = 1;
  }
  state.started = true;
}

}  // namespace

Recorder* processRecorder(bool start) {
  Process& state = process();
  if (start && !state.started) startRecorder(state);
  return state.recorder;
}

}  // namespace ncclprobe::recorder
