#include <gtest/gtest.h>

#include "base/text.hpp"
#include "schema/report.hpp"

namespace ncclprobe {
namespace {

std::string refusalOf(std::string_view text) {
  try {
    parseReport(text, "r");
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(LongLists, AreReadWhateverTheSizeOfThePieces) {
  const Report report{.evidence = {.ranks = {{0, "a"}, {1, "b"}},
                                   .hosts = {{.name = "a", .gpus = {{.name = "g"}}}},
                                   .links = {{.link = {0, 1}}, {.link = {1, 0}}},
                                   .trials = {{.spec = {.ranks = {0, 1}}}}}};
  const std::string text = jsonText(report);
  for (size_t size : {1, 7, 1 << 20}) {
    TextPieces pieces;
    for (size_t at = 0; at < text.size(); at += size) pieces.push_back(text.substr(at, size));
    EXPECT_EQ(jsonText(parseReport(pieces, "r")), text);
  }
}

TEST(LongLists, TheLastOfTwoKeysCounts) {
  EXPECT_TRUE(parseReport(R"({"schema":1,"ranks":[{},{"rank":""}],"ranks":[]})", "r").evidence.ranks.empty());
}

TEST(LongLists, ABadElementIsRefusedAfterTheSyntaxAndTheSchema) {
  EXPECT_TRUE(contains(refusalOf(R"({"ranks":[{},{"rank":""},{}],"schema":1})"), "must be number"));
  EXPECT_TRUE(contains(refusalOf(R"({"ranks":[{},{"rank":""},{}],"schema":9})"), "has schema 9"));
  EXPECT_TRUE(contains(refusalOf(R"({"ranks":[{},{"rank":""},{}],)"), "breaks at byte 30"));
  EXPECT_TRUE(contains(refusalOf(R"({"links":{"a":{}},"schema":1})"), "must be array"));
}

}  // namespace
}  // namespace ncclprobe
