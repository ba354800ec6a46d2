#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "model/logs.hpp"

namespace ncclprobe::evidence {

/// The kinds of line in which a phrase counts. Everyday phrases count only in NCCL's own warnings.
inline constexpr unsigned kWarning = 1;
inline constexpr unsigned kInfo = 2;
inline constexpr unsigned kOther = 4;

struct Signature {
  Sign sign;
  unsigned kinds;
  std::string_view phrase;
  std::string_view also;  ///< Must be in the line too.
};

/// A line shows the first of these that fits it, so the specific come before the general.
std::span<const Signature> faultSignatures();
/// A line shows all of these that fit it.
std::span<const Signature> contextSignatures();

/// What a failed network completion means, by its status. Newer releases print names beside the numbers.
Sign completionSign(std::string_view line);

}  // namespace ncclprobe::evidence
