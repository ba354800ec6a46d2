#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "model/evidence.hpp"

// A setting may be there to keep a job's data safe, so advice never allows what a rank's own value rules out.
namespace ncclprobe::repro {

/// What the ranks' own values of one variable allow, whether they come from the environment or from nccl.conf.
class OwnValues {
 public:
  /// An empty optional means that the variable is unset.
  using Value = std::optional<std::string>;

  OwnValues(std::string variable, const Evidence& known, const Trial& failure);

  /// Returns as much of `wanted` as every rank allows, or nothing if that would change nothing.
  [[nodiscard]] std::optional<std::string> narrowedTo(const std::string& wanted) const;
  /// Returns one value for all ranks that allows no more than any of theirs. Where no value allows less than another,
  /// that is `usual`. Where lists have nothing in common, it is the plainest word.
  [[nodiscard]] Value common(const Value& usual) const;
  /// Whether some rank has a value, and it is another one.
  [[nodiscard]] bool replacedBy(const Value& value) const;
  /// Whether unsetting the variable would expose a value in nccl.conf.
  [[nodiscard]] bool inFile() const { return inFile_; }

 private:
  [[nodiscard]] std::optional<std::string> narrowedList(const std::string& wanted) const;
  [[nodiscard]] Value commonList() const;

  std::string variable_;
  std::set<Value> values_;
  bool inFile_ = false;
  bool mayBeSimpleOnly_ = false;  ///< A network plugin may have set NCCL_PROTO=Simple on a rank that has no value.
};

/// Returns an NCCL_IB_HCA for one host that allows the ports that all its ranks' `filters` allow, except `device`'s.
/// Returns nothing if no port would be left.
std::optional<std::string> withoutCard(const std::set<std::string>& filters, const std::vector<IbPort>& ports,
                                       const std::string& device);

}  // namespace ncclprobe::repro
