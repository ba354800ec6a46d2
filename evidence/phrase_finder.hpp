#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace ncclprobe::evidence {

/// Looks for a thousand phrases at once. Vectorscan would do that too, but conda-forge's build of it needs AVX-512,
/// which many GPU hosts lack.
class PhraseFinder {
 public:
  /// An empty phrase is never found.
  explicit PhraseFinder(std::vector<std::string> phrases);

  /// Sets `found` to the indices of the phrases in the text, in rising order.
  void find(std::string_view text, std::vector<size_t>& found) const;

 private:
  /// Looks up the gram of Width bytes at every Stride-th byte of a text. Each phrase is filed under Stride grams in a
  /// row, so one of them is looked up wherever the phrase stands.
  template <size_t Width, size_t Stride>
  class GramIndex {
   public:
    static constexpr size_t kLeastBytes = Width + Stride - 1;

    void add(std::string_view phrase, size_t index);
    void find(std::string_view text, const std::vector<std::string>& phrases, std::vector<size_t>& found) const;

   private:
    static constexpr int kSlotBits = 16;

    struct Entry {
      uint32_t gram = 0;
      uint32_t offset = 0;  ///< Of the gram in its phrase.
      uint32_t phrase = 0;
      uint32_t next = 0;
    };

    /// The bytes after the first Width have no part in it.
    static size_t slotOf(uint32_t gram) {
      static_assert(std::endian::native == std::endian::little);
      return (gram * (0x9E3779B1U << (32 - 8 * Width))) >> (32 - kSlotBits);
    }
    void compare(std::string_view text, size_t at, uint32_t gram, const std::vector<std::string>& phrases,
                 std::vector<size_t>& found) const;

    std::vector<uint32_t> slots_ = std::vector<uint32_t>(size_t{1} << kSlotBits);
    std::vector<Entry> entries_ = std::vector<Entry>(1);  ///< Index 0 ends a chain.
  };

  std::vector<std::string> phrases_;
  GramIndex<4, 4> long_;
  GramIndex<3, 2> short_;
  std::vector<size_t> shortest_;  ///< These are looked for one by one.
};

}  // namespace ncclprobe::evidence
