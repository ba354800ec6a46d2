#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace ncclprobe::evidence {

/// What a report keeps of a user's text: the first and the last of the lines that a reader recognised, masked.
class RecognisedLines {
 public:
  /// The line is kept from the byte `from` on. Lines come in order, and the parts of one line share its number.
  void add(std::string_view line, size_t from, uint64_t number);
  /// It says where lines are left out. `lines` is the number of lines in the whole text.
  [[nodiscard]] std::string text(uint64_t lines) const;

 private:
  struct Kept {
    std::string line;
    size_t from;
    uint64_t number;
  };

  std::vector<Kept> head_;
  std::deque<Kept> tail_;
  size_t headBytes_ = 0;
  size_t tailBytes_ = 0;
};

}  // namespace ncclprobe::evidence
