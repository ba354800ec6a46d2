#include "evidence/content.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "evidence/calls/flight_recorder.hpp"
#include "recorder/format.hpp"
#include "schema/report.hpp"

namespace ncclprobe::evidence {
namespace {

/// PyTorch's checkpoints and NumPy's .npz are zip files, which the name of their first entry gives away.
bool holdsTensors(std::string_view zip) {
  constexpr size_t kLengthAt = 26;
  constexpr size_t kNameAt = 30;
  if (zip.size() < kNameAt) return false;
  const std::string_view name = zip.substr(kNameAt, static_cast<uint8_t>(zip[kLengthAt]));
  return name.ends_with("/data.pkl") || name.ends_with(".npy");
}

/// A tenth of random bytes are control characters that no terminal gets. NUL is none: UTF-16 and crashes leave it.
bool looksBinary(std::string_view start) {
  if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) return false;
  start = start.substr(0, 16 << 10);
  const auto isOdd = [](char byte) { return (byte > 0 && byte < '\a') || (byte > '\r' && byte < ' ' && byte != 0x1b); };
  return std::ranges::count_if(start, isOdd) > 4 + std::ssize(start) / 25;
}

}  // namespace

Content contentOf(std::string_view start) {
  using namespace std::string_view_literals;
  const auto startsWithAny = [&](std::initializer_list<std::string_view> marks) {
    return std::ranges::any_of(marks, [&](std::string_view mark) { return start.starts_with(mark); });
  };
  if (startsWithAny({"\x80\x02", "\x80\x03", "\x80\x04", "\x80\x05"}))
    return looksLikeDump(start) ? Content::Dump : Content::Pickle;
  if (looksLikeTar(start)) return Content::Archive;
  if (startsWithAny({"PK\x03\x04", "PK\x05\x06"})) return holdsTensors(start) ? Content::Binary : Content::Archive;
  if (start.starts_with("\x1f\x8b")) return Content::Gzip;
  const bool bzip2 = start.starts_with("BZh") && start.size() >= 10 && start.substr(4, 6) == "1AY&SY";
  if (bzip2 || startsWithAny({"\3757zXZ", "\x28\xb5\x2f\xfd", "\x50\x2a\x4d\x18"})) return Content::Compressed;
  if (startsWithAny({"7z\xbc\xaf", "Rar!\x1a", "\x04\x22\x4d\x18", "\x1f\x9d", "LZIP\x01", "\x89LZO", "PK\x07\x08"}))
    return Content::OtherArchive;
  if (startsWithAny({"\177ELF", "\x89PNG", "\xff\xd8\xff", "%PDF", "\x93NUMPY", "\x89HDF", "\0\x05\x16\x07"sv}))
    return Content::Binary;
  if (start.starts_with({recorder::kMagic.data(), recorder::kMagic.size()})) return Content::Recording;
  if (looksLikeReport(start)) return Content::Report;
  if (holdsReportKeys(start)) return Content::MixedReport;
  if (looksLikeDump(start)) return Content::Dump;
  return looksBinary(start) ? Content::Unknown : Content::Text;
}

bool looksLikeTar(std::string_view start) {
  using namespace std::string_view_literals;
  return start.size() >= 512 && (start.substr(257, 6) == "ustar\0"sv || start.substr(257, 8) == "ustar  \0"sv);
}

}  // namespace ncclprobe::evidence
