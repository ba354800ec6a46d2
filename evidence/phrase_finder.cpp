#include "evidence/phrase_finder.hpp"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <string>

namespace ncclprobe::evidence {
namespace {

constexpr uint16_t kStride = sizeof(uint32_t);

uint32_t gramAt(const char* bytes) {
  uint32_t gram = 0;
  std::memcpy(&gram, bytes, sizeof gram);
  return gram;
}

}  // namespace

// Wherever a phrase starts, one of its first four 4-byte pieces lies on the stride.
void PhraseFinder::add(std::string_view phrase, size_t id) {
  if (phrase.size() < kLeastBytes) throw std::logic_error("too short to look for: " + std::string(phrase));
  for (uint16_t offset = 0; offset < kStride; ++offset) {
    const uint32_t gram = gramAt(&phrase[offset]);
    uint16_t& slot = slots_[slotOf(gram)];
    entries_.push_back({gram, offset, slot, phrase, id});
    slot = static_cast<uint16_t>(entries_.size() - 1);
  }
}

void PhraseFinder::find(std::string_view text, std::vector<size_t>& ids) const {
  ids.clear();
  for (size_t at = 0; at + kStride <= text.size(); at += kStride) {
    const uint32_t gram = gramAt(&text[at]);
    for (uint16_t index = slots_[slotOf(gram)]; index != 0; index = entries_[index].next) {
      const Entry& entry = entries_[index];
      const size_t last = at - entry.offset + entry.phrase.size() - 1;
      if (entry.gram != gram || at < entry.offset || last >= text.size() || text[last] != entry.phrase.back()) continue;
      if (text.substr(at - entry.offset).starts_with(entry.phrase)) ids.push_back(entry.id);
    }
  }
  if (ids.size() < 2) return;
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

}  // namespace ncclprobe::evidence
