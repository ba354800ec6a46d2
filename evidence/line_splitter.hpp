#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace ncclprobe::evidence {

/// Cuts a stream of UTF-8 or UTF-16 into plain lines: no colours, carriage returns or no-break spaces.
class LineSplitter {
 public:
  /// A longer line is passed on in pieces of about this size, under one number.
  static constexpr size_t kLineBytes = 16 << 10;
  using Sink = std::function<void(std::string_view text, uint64_t number)>;

  explicit LineSplitter(Sink sink) : sink_(std::move(sink)) {}

  /// The first call's bytes decide the encoding.
  void append(std::string_view bytes);
  /// Returns the number of lines.
  uint64_t finish();

 private:
  enum class Encoding { Unknown, Utf8, Utf16Little, Utf16Big };

  static Encoding detect(std::string_view bytes);
  std::string decodeUtf16(std::string_view bytes);
  void split(std::string_view bytes);
  void emit(std::string_view line);
  std::string_view plain(std::string_view line);

  Sink sink_;
  Encoding encoding_ = Encoding::Unknown;
  std::string oddByte_;
  std::string pending_;
  std::string plain_;
  uint64_t number_ = 1;
};

}  // namespace ncclprobe::evidence
