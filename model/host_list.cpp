#include "model/host_list.hpp"

#include <fmt/core.h>

#include <cstring>
#include <map>
#include <set>

#include "base/text.hpp"

namespace ncclprobe {
namespace {

/// The digits that end the names with one prefix, each after its length.
using Suffixes = std::set<std::pair<size_t, std::string>>;

/// Slurm pads every number of a range to the width of its first.
std::vector<std::string> rangesOf(const Suffixes& suffixes) {
  std::vector<std::string> ranges;
  std::string first;
  std::string next;
  for (const auto& [length, digits] : suffixes) {
    if (digits == next) {
      ranges.back() = first + "-" + digits;
    } else {
      ranges.push_back(first = digits);
    }
    next = fmt::format("{:0{}}", parseNumber<int>(digits).value_or(0) + 1, first.size());
  }
  return ranges;
}

}  // namespace

bool inNaturalOrder(const std::string& host, const std::string& other) {
  return strverscmp(host.c_str(), other.c_str()) < 0;
}

std::string slurmHostList(const std::vector<std::string>& hosts) {
  constexpr size_t kMostDigits = 9;
  std::map<std::string, Suffixes> numbered;
  std::set<std::string> parts;
  for (const std::string& host : hosts) {
    const size_t start = host.find_last_not_of("0123456789") + 1;
    const std::string digits = host.substr(start);
    if (digits.empty() || digits.size() > kMostDigits) {
      parts.insert(host);
    } else {
      numbered[host.substr(0, start)].emplace(digits.size(), digits);
    }
  }
  for (const auto& [prefix, suffixes] : numbered) {
    const std::string ranges = join(rangesOf(suffixes), ",");
    parts.insert(prefix + (suffixes.size() == 1 ? ranges : "[" + ranges + "]"));
  }
  return join({parts.begin(), parts.end()}, ",");
}

}  // namespace ncclprobe
