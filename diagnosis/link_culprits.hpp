#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/evidence.hpp"

namespace ncclprobe::diagnosis {

/// The bad links of one host, and the simplest account of them.
struct BadLinks {
  std::string host;
  std::vector<const LinkResult*> bad;
  size_t tested = 0;
  std::vector<int> ranks;  ///< Ranks whose every link is bad, if they account for all bad links and others are fine.
  std::string where;       ///< "from rank 2", "between ranks 0-3 and ranks 4-7"
};

std::vector<BadLinks> badLinksByHost(const Evidence& evidence, const std::function<bool(const LinkResult&)>& isBad);

}  // namespace ncclprobe::diagnosis
