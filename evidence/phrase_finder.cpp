#include "evidence/phrase_finder.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/text.hpp"

namespace ncclprobe::evidence {
namespace {

template <size_t Width>
uint32_t gramAt(std::string_view text, size_t offset) {
  uint32_t gram = 0;
  std::memcpy(&gram, &text[offset], Width);
  return gram;
}

}  // namespace

template <size_t Width, size_t Stride>
void PhraseFinder::GramIndex<Width, Stride>::add(std::string_view phrase, size_t index) {
  for (uint32_t offset = 0; offset < Stride; ++offset) {
    const uint32_t gram = gramAt<Width>(phrase, offset);
    uint32_t& slot = slots_[slotOf(gram)];
    entries_.push_back({gram, offset, static_cast<uint32_t>(index), slot});
    slot = static_cast<uint32_t>(entries_.size() - 1);
  }
}

template <size_t Width, size_t Stride>
void PhraseFinder::GramIndex<Width, Stride>::find(std::string_view text, const std::vector<std::string>& phrases,
                                                  std::vector<size_t>& found) const {
  const uint32_t* const slots = slots_.data();
  const auto lookUp = [&](size_t at, uint32_t gram) {
    if (slots[slotOf(gram)] != 0) [[unlikely]]
      compare(text, at, gram & (~0U >> (32 - 8 * Width)), phrases, found);
  };
  size_t at = 0;
  // Loading four bytes is faster than loading three.
  for (; at + 4 <= text.size(); at += Stride) lookUp(at, gramAt<4>(text, at));
  if (at + Width <= text.size()) lookUp(at, gramAt<Width>(text, at));
}

template <size_t Width, size_t Stride>
void PhraseFinder::GramIndex<Width, Stride>::compare(std::string_view text, size_t at, uint32_t gram,
                                                     const std::vector<std::string>& phrases,
                                                     std::vector<size_t>& found) const {
  for (uint32_t link = slots_[slotOf(gram)]; link != 0; link = entries_[link].next) {
    const Entry& entry = entries_[link];
    if (entry.gram != gram || at < entry.offset) continue;
    const std::string_view rest = text.substr(at - entry.offset);
    const std::string& phrase = phrases[entry.phrase];
    // Many phrases start alike, and their last byte tells most of them apart.
    if (phrase.size() <= rest.size() && rest[phrase.size() - 1] == phrase.back() && rest.starts_with(phrase))
      found.push_back(entry.phrase);
  }
}

PhraseFinder::PhraseFinder(std::vector<std::string> phrases) : phrases_(std::move(phrases)) {
  for (size_t index = 0; index < phrases_.size(); ++index) {
    const std::string& phrase = phrases_[index];
    if (phrase.size() >= decltype(long_)::kLeastBytes) {
      long_.add(phrase, index);
    } else if (phrase.size() >= decltype(short_)::kLeastBytes) {
      short_.add(phrase, index);
    } else if (!phrase.empty()) {
      shortest_.push_back(index);
    }
  }
}

void PhraseFinder::find(std::string_view text, std::vector<size_t>& found) const {
  found.clear();
  long_.find(text, phrases_, found);
  short_.find(text, phrases_, found);
  for (size_t index : shortest_) {
    if (contains(text, phrases_[index])) found.push_back(index);
  }
  if (found.size() < 2) return;
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
}

}  // namespace ncclprobe::evidence
