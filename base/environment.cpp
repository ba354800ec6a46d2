#include "base/environment.hpp"

#include <unistd.h>

#include <array>
#include <fstream>

#include <string_view>

namespace ncclprobe {

Environment currentEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text(*entry);
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

Environment applied(Environment environment, const Settings& settings) {
  for (const auto& [key, value] : settings) {
    if (value) {
      environment[key] = *value;
    } else {
      environment.erase(key);
    }
  }
  return environment;
}

std::optional<std::string> lookup(const Environment& environment, const std::string& key) {
  const auto found = environment.find(key);
  return found == environment.end() ? std::nullopt : std::optional(found->second);
}

std::string thisHost() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string bootId() {
  std::string id;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> id;
  return id;
}

}  // namespace ncclprobe
