#include "evidence/name_index.hpp"

#include <gtest/gtest.h>

namespace ncclprobe::evidence {
namespace {

TEST(NameIndex, FindsEveryNameUpToItsLimit) {
  const auto nameOf = [](int number) { return "node" + std::to_string(number) + ":7"; };
  NameIndex index;
  for (int number = 0; number < NameIndex::kMostNames; ++number) {
    ASSERT_EQ(index.find(nameOf(number)), std::nullopt);
    ASSERT_EQ(index.add(nameOf(number)), number);
  }
  EXPECT_EQ(index.add("one:more"), std::nullopt);
  EXPECT_EQ(index.find("one:more"), std::nullopt);
  for (int number = 0; number < NameIndex::kMostNames; ++number) ASSERT_EQ(index.find(nameOf(number)), number);
}

}  // namespace
}  // namespace ncclprobe::evidence
