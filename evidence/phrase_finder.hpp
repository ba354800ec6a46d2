#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace ncclprobe::evidence {

/// Looks for hundreds of phrases at once, with one table look-up for every four bytes of text.
class PhraseFinder {
 public:
  static constexpr size_t kLeastBytes = 7;

  /// The phrase must outlive the finder, and have at least kLeastBytes.
  void add(std::string_view phrase, size_t id);
  /// Sets `ids` to those of the phrases in the text, in rising order.
  void find(std::string_view text, std::vector<size_t>& ids) const;

 private:
  static constexpr int kSlotBits = 15;

  struct Entry {
    uint32_t gram = 0;
    uint16_t offset = 0;
    uint16_t next = 0;
    std::string_view phrase;
    size_t id = 0;
  };

  static size_t slotOf(uint32_t gram) { return (gram * 0x9E3779B1U) >> (32 - kSlotBits); }

  std::vector<uint16_t> slots_ = std::vector<uint16_t>(size_t{1} << kSlotBits);
  std::vector<Entry> entries_ = std::vector<Entry>(1);  ///< Index 0 ends a chain.
};

}  // namespace ncclprobe::evidence
