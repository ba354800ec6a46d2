#include "evidence/recognised_lines.hpp"

#include <fmt/core.h>

#include "base/text.hpp"
#include "evidence/secrets.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr size_t kEndBytes = 256 << 10;
constexpr size_t kRecognisedLineBytes = 2000;

}  // namespace

/// Masking is slow, so it waits until it is known which lines stay.
void RecognisedLines::add(std::string_view line, size_t from, uint64_t number) {
  Kept kept{std::string(line), from, number};
  if (headBytes_ < kEndBytes) {
    headBytes_ += line.size();
    return head_.push_back(std::move(kept));
  }
  tailBytes_ += line.size();
  tail_.push_back(std::move(kept));
  for (; tailBytes_ > kEndBytes; tail_.pop_front()) tailBytes_ -= tail_.front().line.size();
}

std::string RecognisedLines::text(uint64_t lines) const {
  std::string text;
  uint64_t last = 0;
  const auto skipTo = [&](uint64_t number) {
    if (number > last + 1) text += fmt::format("[ncclprobe left out {}]\n", counted(number - last - 1, "line"));
    last = number;
  };
  const auto append = [&](const Kept& kept) {
    skipTo(kept.number);
    const std::string masked = maskSecrets(kept.line, kept.from);
    text += masked.substr(0, kRecognisedLineBytes) + (masked.size() > kRecognisedLineBytes ? "...\n" : "\n");
  };
  for (const Kept& kept : head_) append(kept);
  for (const Kept& kept : tail_) append(kept);
  skipTo(lines + 1);
  return text;
}

}  // namespace ncclprobe::evidence
