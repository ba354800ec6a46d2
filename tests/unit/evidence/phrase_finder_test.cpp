#include "evidence/phrase_finder.hpp"

#include <gtest/gtest.h>

#include <random>

namespace ncclprobe::evidence {
namespace {

// With three letters, phrases overlap, repeat and stand at either end of a text all the time.
TEST(PhraseFinder, FindsWhatAPlainSearchFinds) {
  std::mt19937 random(1);
  const auto randomText = [&](size_t bytes) {
    constexpr std::string_view kLetters("a\0\xff", 3);
    std::string text(bytes, ' ');
    for (char& letter : text) letter = kLetters[random() % kLetters.size()];
    return text;
  };
  std::vector<std::string> phrases(600);
  for (std::string& phrase : phrases) phrase = randomText(random() % 13);
  const PhraseFinder finder(phrases);

  std::vector<size_t> found;
  for (int round = 0; round < 3000; ++round) {
    const std::string text = randomText(random() % 6) + phrases[round % phrases.size()] + randomText(random() % 6);
    std::vector<size_t> expected;
    for (size_t index = 0; index < phrases.size(); ++index) {
      if (!phrases[index].empty() && text.find(phrases[index]) != std::string::npos) expected.push_back(index);
    }
    finder.find(text, found);
    ASSERT_EQ(found, expected) << testing::PrintToString(text);
  }
}

}  // namespace
}  // namespace ncclprobe::evidence
