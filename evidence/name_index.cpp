#include "evidence/name_index.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr uint32_t kNumberBits = 2 * NameIndex::kMostNames - 1;

uint32_t tagOf(size_t hash) { return static_cast<uint32_t>(hash >> 32U) & ~kNumberBits; }

}  // namespace

std::optional<int> NameIndex::find(std::string_view name) const {
  const size_t hash = std::hash<std::string_view>{}(name);
  for (size_t at = hash;; ++at) {
    const uint32_t slot = slots_[at & (slots_.size() - 1)];
    if (slot == 0) return std::nullopt;
    const auto number = static_cast<int>(slot & kNumberBits) - 1;
    if ((slot & ~kNumberBits) == tagOf(hash) && names_[number] == name) return number;
  }
}

std::optional<int> NameIndex::add(std::string_view name) {
  const auto number = static_cast<uint32_t>(names_.size());
  if (number == kMostNames) return std::nullopt;
  names_.emplace_back(name);
  if (2 * names_.size() > slots_.size()) {
    slots_.assign(2 * slots_.size(), 0);
    for (uint32_t earlier = 0; earlier < number; ++earlier) place(earlier);
  }
  place(number);
  return number;
}

void NameIndex::place(uint32_t number) {
  const size_t hash = std::hash<std::string_view>{}(names_[number]);
  size_t at = hash;
  while (slots_[at & (slots_.size() - 1)] != 0) ++at;
  slots_[at & (slots_.size() - 1)] = tagOf(hash) | (number + 1);
}

}  // namespace ncclprobe::evidence
