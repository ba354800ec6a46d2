#pragma once

#include <optional>
#include <string>
#include <vector>

#include "inventory/machine.hpp"

namespace ncclprobe::inventory {

struct PythonEnvironment {
  std::string prefix;
  std::vector<std::string> sites;  ///< The folders of its packages, in import order.
};

/// The user's choice, or else the active one. Only a wrapper such as pyenv's, whose place tells nothing, is started.
std::optional<PythonEnvironment> findPython(const Machine& machine);

}  // namespace ncclprobe::inventory
