#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "model/topology.hpp"

namespace ncclprobe::repro {

/// Tells slow copies from sound ones, by like paths and by what the hardware is rated for. It is generous, because a
/// sound path may reach only a fraction of its rating.
class CopySpeed {
 public:
  /// The links and the copies are those that others are compared with.
  CopySpeed(const Evidence& evidence, const std::vector<LinkResult>& links, const std::vector<HostCopy>& copies);

  /// These two say what it is slow beside: "300.0 GB/s on like links". They give nothing for a sound one.
  [[nodiscard]] std::optional<std::string> slowBeside(const LinkResult& link) const;
  [[nodiscard]] std::optional<std::string> slowBeside(const HostCopy& copy) const;

 private:
  /// A GPU model, the distance to its peer, and the rating. A copy to the host has no distance.
  using Kind = std::tuple<std::string, std::optional<Distance>, double>;
  struct LikeRates {
    double median = 0;
    double fastest = 0;
  };

  [[nodiscard]] Kind kindOf(const LinkResult& link) const;
  [[nodiscard]] Kind kindOf(const HostCopy& copy) const;
  [[nodiscard]] bool timed(const LinkResult& link) const;
  /// Gives the rate of like paths, if this one is far below it.
  [[nodiscard]] std::optional<double> fasterLikes(const Kind& kind, double gbps, double belowMedian) const;
  [[nodiscard]] bool belowRating(double gbps, double rated) const;

  const Evidence& evidence_;
  Topology topology_;
  std::map<int, std::string_view> notTimed_;
  std::map<Kind, LikeRates> likes_;
};

}  // namespace ncclprobe::repro
