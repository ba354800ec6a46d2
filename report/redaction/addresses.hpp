#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ncclprobe::report {

/// Something that its shape gives away as an address or an identifier.
struct Address {
  size_t length = 0;
  std::string kind;  ///< "ipv4", "ipv6", "mac", "guid", "uuid"
  std::string key;   ///< The same for every spelling of it.
};

/// The address that `text` starts with. `before` is what precedes it. Loopback and netmasks are none.
std::optional<Address> addressAt(std::string_view before, std::string_view text);

bool isAlnum(char letter);

}  // namespace ncclprobe::report
