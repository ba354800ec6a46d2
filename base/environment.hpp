#pragma once

#include <map>
#include <optional>
#include <string>

namespace ncclprobe {

using Environment = std::map<std::string, std::string>;

/// Changes on top of an environment; an empty optional unsets.
using Settings = std::map<std::string, std::optional<std::string>>;

Environment currentEnvironment();
Environment applied(Environment environment, const Settings& settings);
std::optional<std::string> lookup(const Environment& environment, const std::string& key);

std::string thisHost();
/// It is the same for all containers and namespaces of one running kernel, and empty if it cannot be read.
std::string bootId();

}  // namespace ncclprobe
