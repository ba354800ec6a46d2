#include "base/utc.hpp"

#include <fmt/chrono.h>

namespace ncclprobe {

std::string formatUtc(std::time_t time) { return fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(time)); }

std::optional<std::time_t> parseUtc(const std::string& text) {
  std::tm parts{};
  if (strptime(text.c_str(), "%Y-%m-%dT%H:%M:%SZ", &parts) == nullptr) return std::nullopt;
  return timegm(&parts);
}

std::string describeUtc(const std::string& text) {
  const auto time = parseUtc(text);
  return time ? fmt::format("{:%Y-%m-%d %H:%M}", fmt::gmtime(*time)) : "an unknown time";
}

std::string describeSpan(Seconds span) {
  using namespace std::chrono_literals;
  if (span < 2min) return fmt::format("{:.0f} s", span / 1s);
  if (span < 2h) return fmt::format("{:.0f} min", span / 1min);
  return span < 48h ? fmt::format("{:.0f} h", span / 1h) : fmt::format("{:.0f} days", span / 24h);
}

}  // namespace ncclprobe
