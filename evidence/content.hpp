#pragma once

#include <string_view>

namespace ncclprobe::evidence {

enum class Content {
  Text,
  Report,
  MixedReport,  ///< It is a report among other text, as `--json >file 2>&1` leaves it.
  Dump,
  Gzip,
  Compressed,    ///< It is xz, zstd or bzip2.
  Archive,       ///< It is tar or zip.
  OtherArchive,  ///< It may hold logs, but cannot be opened.
  Recording,
  Pickle,
  Binary,
  Unknown,  ///< It looks binary, but has no known form and may hold some text.
};

inline constexpr std::string_view kMixedReport =
    "a report is mixed with other text in it; use the report.json of --out, or save the output of --json by itself";

/// Tells what a file is from its first piece.
Content contentOf(std::string_view start);

bool looksLikeTar(std::string_view start);

}  // namespace ncclprobe::evidence
