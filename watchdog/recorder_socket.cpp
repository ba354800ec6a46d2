#include "watchdog/recorder_socket.hpp"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>

#include "base/error.hpp"
#include "base/text.hpp"
#include "base/waiting.hpp"
#include "recorder/format.hpp"

namespace ncclprobe::watchdog {
namespace {

Descriptor receiveFile(const Descriptor& link) {
  char byte = 0;
  iovec data{&byte, 1};
  int file = -1;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof file)> control{};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  if (!waitFor(link.get(), POLLIN, now() + Seconds(5)) || recvmsg(link.get(), &message, MSG_CMSG_CLOEXEC) <= 0)
    return {};
  const cmsghdr* rights = CMSG_FIRSTHDR(&message);
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) std::memcpy(&file, CMSG_DATA(rights), sizeof file);
  return Descriptor(file);
}

}  // namespace

RecorderSocket::RecorderSocket()
    : name_(fmt::format("ncclprobe-{}-{:08x}", getpid(), std::random_device()())),
      socket_(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  name_.copy(&address.sun_path[1], name_.size());
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name_.size());
  if (!socket_ || bind(socket_.get(), reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0) {
    throw systemError("cannot open the recorder's socket");
  }
}

std::optional<RecorderSocket::Caller> RecorderSocket::accept() {
  for (;;) {
    Descriptor link(accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!link) return std::nullopt;
    ucred peer{};
    socklen_t size = sizeof peer;
    if (getsockopt(link.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid()) continue;
    Descriptor memory = receiveFile(link);
    return Caller{peer.pid, std::move(link), std::move(memory)};
  }
}

Environment withRecorder(Environment environment, const std::filesystem::path& library, const std::string& socket,
                         bool asProfiler) {
  const auto prepend = [&](const char* key, const std::string& item) {
    std::string& list = environment[key];
    list = list.empty() ? item : item + ":" + list;
  };
  if (asProfiler) environment["NCCL_PROFILER_PLUGIN"] = library;
  const bool hasSpace = contains(library.string(), " ");  // LD_PRELOAD cannot hold a space.
  if (hasSpace) prepend("LD_LIBRARY_PATH", library.parent_path());
  prepend("LD_PRELOAD", hasSpace ? library.filename() : library);
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");  // Otherwise ASan would refuse any preload.
  environment[recorder::kSocketVariable] = socket;
  return environment;
}

}  // namespace ncclprobe::watchdog
