#include "model/network.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace ncclprobe {

bool passesFilter(std::string_view name, std::string_view filter, std::optional<int> port) {
  const bool excludes = filter.starts_with('^');
  filter.remove_prefix(excludes ? 1 : 0);
  const bool exact = filter.starts_with('=');
  filter.remove_prefix(exact ? 1 : 0);
  const auto names = [&](const std::string& entry) {
    const std::vector<std::string> parts = split(entry, ':');
    if (parts.empty() || parts[0].empty() || (port && parts.size() > 1 && parts[1] != std::to_string(*port)))
      return false;
    return exact ? name == parts[0] : name.starts_with(parts[0]);
  };
  return filter.empty() || excludes != std::ranges::any_of(split(filter, ','), names);
}

bool Interface::local() const {
  return address.starts_with("127.") || address.starts_with("169.254.") || address == "::1" ||
         address.starts_with("fe80");
}

const Interface* chooseInterface(const std::vector<Interface>& interfaces, const std::optional<std::string>& filter,
                                 const std::optional<std::string>& family, int ncclVersion) {
  // Before 2.28, NCCL takes an interface without a carrier, and libvirt's bridge, like any other.
  const bool old = ncclVersion > 0 && ncclVersion < 22800;
  std::vector<std::string> filters{"ib", old ? "^docker,lo" : "^docker,lo,virbr", "docker", "lo", "virbr"};
  if (filter && filter->size() > 1) filters = {*filter};
  for (const std::string& each : filters) {
    const auto found = std::ranges::find_if(interfaces, [&](const Interface& interface) {
      return (old || interface.running) && family != (interface.ipv6() ? "AF_INET" : "AF_INET6") &&
             passesFilter(interface.name, each);
    });
    if (found != interfaces.end()) return &*found;
  }
  return nullptr;
}

}  // namespace ncclprobe
