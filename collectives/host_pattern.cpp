#include "collectives/host_pattern.hpp"

#include "collectives/mismatch.hpp"
#include "collectives/pattern.hpp"

namespace ncclprobe::collectives {
namespace {

void writeElements(std::byte* target, const PatternSpec& spec, uint64_t flip) {
  const Pattern pattern = makePattern(spec);
  withWord(spec.type, [&]<typename Word>(Word /*width*/) {
    for (uint64_t i = 0; i < spec.count; ++i) {
      const auto word = static_cast<Word>(elementAt<Word>(pattern, spec.first + i) ^ flip);
      std::memcpy(target + i * sizeof word, &word, sizeof word);
    }
  });
}

}  // namespace

void fillOnHost(std::byte* target, const PatternSpec& pattern) { writeElements(target, pattern, 0); }

void poisonOnHost(std::byte* target, const PatternSpec& pattern) { writeElements(target, pattern, ~uint64_t{0}); }

void verifyOnHost(const std::byte* base, size_t offset, const PatternSpec& pattern, std::optional<Mismatch>& mismatch) {
  const Pattern plan = makePattern(pattern);
  withWord(pattern.type, [&]<typename Word>(Word found) {
    for (uint64_t i = 0; i < pattern.count; ++i) {
      const uint64_t at = offset + i * sizeof found;
      std::memcpy(&found, base + at, sizeof found);
      const Word expected = elementAt<Word>(plan, pattern.first + i);
      if (found == expected) continue;
      const uint64_t earlier = mismatch ? mismatch->wrong : 0;
      if (!mismatch || at < mismatch->first_offset) mismatch = mismatchAt(at, pattern.type, expected, found);
      mismatch->wrong = earlier + 1;
    }
  });
}

}  // namespace ncclprobe::collectives
