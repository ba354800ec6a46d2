#pragma once

#include <array>
#include <set>
#include <string>
#include <string_view>

namespace ncclprobe::knowledge {

/// What a value of NCCL_ALGO or NCCL_PROTO, such as "^LL128" or "ring;allreduce:tree", allows each collective.
struct TuningList {
  using Words = std::set<std::string>;

  /// Stands for LL128 wherever NCCL finds it safe. That is the default, and no list can spell it.
  static constexpr const char* kCheckedLl128 = "LL128 where safe";

  /// An empty value gives NCCL's defaults.
  TuningList(std::string_view variable, std::string_view value);

  /// Spells the list as a value, without kCheckedLl128. Each collective must be left with some word.
  [[nodiscard]] std::string text() const;

  std::array<Words, 5> allowed;  ///< For broadcast, reduce, allgather, reducescatter and allreduce.
  std::string unknown_word;      ///< The first word that NCCL does not know. It allows nothing.
};

}  // namespace ncclprobe::knowledge
