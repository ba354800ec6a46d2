#pragma once

#include <cstddef>
#include <iterator>
#include <string>
#include <type_traits>
#include <vector>

namespace ncclprobe {

/// A text in pieces, none of them empty.
using TextPieces = std::vector<std::string>;

/// Reads such a text as one. Where the pieces are not const, it frees each that it has left behind.
template <typename Pieces>
class PieceIterator {
 public:
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  static PieceIterator begin(Pieces& pieces) { return PieceIterator(pieces.data()); }
  static PieceIterator end(Pieces& pieces) { return PieceIterator(pieces.data() + pieces.size()); }

  char operator*() const { return (*piece_)[offset_]; }
  bool operator==(const PieceIterator&) const = default;

  PieceIterator& operator++() {
    if (++offset_ < piece_->size()) return *this;
    if constexpr (!std::is_const_v<Pieces>) std::string().swap(*piece_);
    ++piece_;
    offset_ = 0;
    return *this;
  }

 private:
  using Piece = decltype(std::declval<Pieces&>().data());

  explicit PieceIterator(Piece piece) : piece_(piece) {}

  Piece piece_;
  size_t offset_ = 0;
};

}  // namespace ncclprobe
