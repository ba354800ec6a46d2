#include "inventory/network.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "base/descriptor.hpp"
#include "base/tcp/tcp.hpp"

namespace ncclprobe::inventory {
namespace {

constexpr size_t kMostInterfaces = 32;
constexpr Seconds kConnectCap{4};  // This leaves time for three SYNs.

int mtuOf(const char* name) {
  const Descriptor socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  ifreq request{};
  std::strncpy(request.ifr_name, name, IFNAMSIZ - 1);
  return ioctl(socket.get(), SIOCGIFMTU, &request) == 0 ? request.ifr_mtu : 0;
}

std::vector<Interface> listInterfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr && interfaces.size() < kMostInterfaces; entry = entry->ifa_next) {
    const int family = entry->ifa_addr == nullptr ? AF_UNSPEC : entry->ifa_addr->sa_family;
    std::array<char, NI_MAXHOST> text{};
    const socklen_t length = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    if ((family != AF_INET && family != AF_INET6) ||
        getnameinfo(entry->ifa_addr, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
      continue;
    }
    const Interface interface {
      entry->ifa_name, text.data(), mtuOf(entry->ifa_name), (entry->ifa_flags & IFF_RUNNING) != 0
    };
    const auto twin = [&](const Interface& known) {
      return known.name == interface.name && known.ipv6() == interface.ipv6();
    };
    if (interface.address != "::1" && std::ranges::none_of(interfaces, twin)) interfaces.push_back(interface);
  }
  return interfaces;
}

/// Every listener greets with the token of its host.
std::shared_ptr<tcp::GreetingServer> listenOnAll(ReachReply& reply) {
  std::random_device random;
  const uint64_t token = uint64_t{random()} << 32U | random();
  std::vector<std::string> addresses;
  addresses.reserve(reply.interfaces.size());
  for (const Interface& interface : reply.interfaces) addresses.push_back(interface.address);
  auto server = std::make_shared<tcp::GreetingServer>(addresses, std::to_string(token));
  for (size_t i = 0; i < addresses.size(); ++i) reply.endpoints.push_back({addresses[i], server->port(i), token});
  return server;
}

Reach reachOf(const tcp::Answer& answer, const Endpoint& target) {
  if (answer.bytes == std::to_string(target.token)) return Reach::Reached;
  if (answer.error == 0 || !answer.bytes.empty()) return Reach::WrongHost;
  return answer.error == ECONNREFUSED ? Reach::Refused : answer.error == ETIMEDOUT ? Reach::NoAnswer : Reach::NoRoute;
}

}  // namespace

std::function<ReachReply(const ReachRequest&)> reachabilityTest() {
  return [server = std::shared_ptr<tcp::GreetingServer>()](const ReachRequest& request) mutable {
    ReachReply reply{.interfaces = listInterfaces()};
    if (request.listen) server = listenOnAll(reply);
    std::vector<tcp::Query> queries;
    queries.reserve(request.targets.size());
    for (const Endpoint& target : request.targets)
      queries.push_back({target.address, target.port, {}, std::to_string(target.token).size()});
    for (const tcp::Answer& answer : tcp::ask(queries, kConnectCap))
      reply.reached.push_back(reachOf(answer, request.targets[reply.reached.size()]));
    return reply;
  };
}

}  // namespace ncclprobe::inventory
