#include "inventory/network.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

namespace ncclprobe::inventory {
namespace {

constexpr size_t kMostInterfaces = 32;

int mtuOf(const char* name) {
  const Descriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  std::strncpy(request.ifr_name, name, IFNAMSIZ - 1);
  return ioctl(socket.get(), SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : 0;
}

/// A socket after `use` (bind or connect) of a numeric address. `error` is 0 if that worked or is under way.
Descriptor openSocket(const Endpoint& endpoint, int (*use)(int, const sockaddr*, socklen_t), int& error) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  error = ENETUNREACH;
  if (getaddrinfo(endpoint.address.c_str(), std::to_string(endpoint.port).c_str(), &hints, &found) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> address(found, freeaddrinfo);
  Descriptor socket(::socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  error = use(socket.get(), address->ai_addr, address->ai_addrlen) == 0 || errno == EINPROGRESS ? 0 : errno;
  return socket;
}

int portOf(const Descriptor& socket) {
  sockaddr_in6 address{};  // the port is at the same place for IPv4
  socklen_t length = sizeof address;
  return getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &length) == 0 ? ntohs(address.sin6_port) : 0;
}

Reach reachOf(int error) {
  return error == ECONNREFUSED ? Reach::Refused : error == ETIMEDOUT ? Reach::NoAnswer : Reach::NoRoute;
}

}  // namespace

std::vector<Interface> listInterfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr && interfaces.size() < kMostInterfaces; entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    std::array<char, NI_MAXHOST> text{};
    const socklen_t length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    if ((family != AF_INET && family != AF_INET6) || (entry->ifa_flags & IFF_UP) == 0 ||
        getnameinfo(entry->ifa_addr, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
      continue;
    }
    const Interface interface { entry->ifa_name, text.data(), mtuOf(entry->ifa_name) };
    const auto twin = [&](const Interface& known) {
      return known.name == interface.name && known.ipv6() == interface.ipv6();
    };
    if (interface.address != "::1" && std::ranges::none_of(interfaces, twin)) interfaces.push_back(interface);
  }
  return interfaces;
}

Beacon::Beacon(const std::vector<Interface>& interfaces) {
  std::random_device random;
  const uint64_t token = uint64_t{random()} << 32U | random();
  std::vector<pollfd> watched;
  for (const Interface& interface : interfaces) {
    Endpoint& endpoint = endpoints_.emplace_back(Endpoint{interface.address, 0, token});
    int error = 0;
    Descriptor socket = openSocket(endpoint, bind, error);
    if (error != 0 || listen(socket.get(), SOMAXCONN) != 0) continue;
    endpoint.port = portOf(socket);
    watched.push_back({socket.get(), POLLIN, 0});
    sockets_.push_back(std::move(socket));
  }
  thread_ = std::jthread([watched, token](const std::stop_token& stop) mutable {
    while (!stop.stop_requested()) {
      poll(watched.data(), watched.size(), 100);
      for (const pollfd& listener : watched) {
        const Descriptor caller(accept4(listener.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
        if (caller) send(caller.get(), &token, sizeof token, MSG_NOSIGNAL);
      }
    }
  });
}

std::vector<Reach> dial(const std::vector<Endpoint>& endpoints, Seconds cap) {
  std::vector<Reach> results(endpoints.size(), Reach::NoAnswer);
  std::vector<Descriptor> sockets;
  std::vector<pollfd> watched;
  for (size_t i = 0; i < endpoints.size(); ++i) {
    int error = 0;
    sockets.push_back(openSocket(endpoints[i], connect, error));
    watched.push_back({error == 0 ? sockets.back().get() : -1, POLLIN, 0});
    if (error != 0) results[i] = reachOf(error);
  }
  const auto waiting = [&] { return std::ranges::any_of(watched, [](const pollfd& entry) { return entry.fd >= 0; }); };
  for (const Instant start = now(); waiting() && since(start) < cap;) {
    poll(watched.data(), watched.size(), 50);
    for (size_t i = 0; i < watched.size(); ++i) {
      if (watched[i].fd < 0 || watched[i].revents == 0) continue;
      uint64_t token = 0;
      const ssize_t size = recv(std::exchange(watched[i].fd, -1), &token, sizeof token, 0);
      results[i] = size < 0 ? reachOf(errno) : token == endpoints[i].token ? Reach::Reached : Reach::WrongHost;
    }
  }
  return results;
}

}  // namespace ncclprobe::inventory
