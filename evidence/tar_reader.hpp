#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ncclprobe::evidence {

struct TarContents {
  std::map<std::string, std::string> files;  ///< By their normal path.
  std::vector<std::string> others;           ///< Links and devices, which are never followed.
};

bool looksLikeTar(std::string_view start);

/// Reads an archive into memory. `next` gives it piece by piece, and nothing at its end. Throws ErrorKind::Input if it
/// is damaged, too large, or has a path that leaves its folder.
TarContents readTar(const std::string& name, const std::function<std::string_view()>& next);

}  // namespace ncclprobe::evidence
