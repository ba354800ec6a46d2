#include "evidence/nccl_line.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "evidence/fields.hpp"

namespace ncclprobe::evidence {

// Most lines of a large log pass through the next two functions, so their searches are inlined.
[[gnu::flatten]] std::optional<NcclLine> parseNcclLine(std::string_view line) {
  for (size_t at = line.find("NCCL "); at != std::string_view::npos; at = line.find("NCCL ", at + 1)) {
    const std::string_view word = line.substr(at + 5, 4);
    if (word != "INFO" && word != "WARN" && word != "ATTN") continue;
    const LogLevel level = word == "INFO" ? LogLevel::Info : word == "WARN" ? LogLevel::Warn : LogLevel::Attention;
    return NcclLine{level, line.substr(0, at), trim(line.substr(at + 9))};
  }
  return std::nullopt;
}

[[gnu::flatten]] std::optional<Transport> transportIn(std::string_view message) {
  const std::string_view path = after(message, " via ");
  if (begins(path, "direct shared")) return Transport{"SHM", "direct"};
  if (!begins(path, "P2P") && !begins(path, "SHM") && !begins(path, "NET/") && !begins(path, "COLLNET/")) return {};
  const std::string_view family = path.substr(0, begins(path, "COLLNET") ? 7 : 3);
  const std::string_view rest = path.substr(std::min(family.size() + 1, path.size()));
  const std::string_view kind = rest.substr(0, rest.find('/'));
  return Transport{family, kind.substr(0, kind.find(" comm ")), contains(rest, "/GDRDMA")};
}

std::optional<int> p2pReceiverIn(std::string_view message) {
  const std::optional<Transport> transport = transportIn(message);
  const bool direct = transport && transport->family == "P2P" && transport->kind != "indirect";
  return direct ? numberAfter(message, " -> ") : std::nullopt;
}

size_t gluedBytes(std::string_view before, std::string_view process) {
  const std::string_view host = upTo(process, ":");
  const std::string_view beforeCodes = before.substr(0, before.find_last_not_of("0123456789;") + 1);
  const size_t digits = host.find_first_not_of("0123456789");
  if (digits == std::string_view::npos) return 0;
  constexpr std::array kEscapes{"#033[", "\\033[", "\\x1b[", "\\x1B[", "\\e[", "^[["};
  if (std::ranges::any_of(kEscapes, [&](const char* escape) { return beforeCodes.ends_with(escape); }))
    return (host[digits] == 'm' || host[digits] == 'K') && digits + 1 < host.size() ? digits + 1 : 0;
  if (!before.ends_with('.') || before.size() < 2 || !isDigit(before[before.size() - 2])) return 0;
  // Docker names a container with 12 hexadecimal digits, so that name may begin with a digit.
  constexpr size_t kContainerName = 12;
  const bool container =
      host.size() > kContainerName && host.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  return container ? host.size() - kContainerName : digits;
}

bool showsNvls(std::string_view message) {
  const size_t channels = message.find(" nvls channels");
  if (channels == std::string_view::npos) return message.starts_with("NVLS comm ");
  const std::string_view before = message.substr(0, channels);
  return parseNumber<int>(before.substr(before.rfind(' ') + 1)).value_or(0) > 0;
}

std::string_view networkIn(std::string_view message) {
  return begins(message, "Using network ") ? trim(upTo(after(message, "network "), "\"\\[")) : std::string_view();
}

std::optional<int> completionStatusIn(std::string_view message) {
  auto status = numberAfter(message, "with error ");
  if (!status) status = numberAfter(message, "status=");
  return status ? status : numberAfter(after(message, "status="), "(");
}

std::string_view shmFileIn(std::string_view message) {
  const size_t file = message.find("/dev/shm/nccl-");
  const bool made =
      begins(message, "Allocated ") || begins(message, "MMAP allocated ") || contains(message, "failed to extend");
  return made && file != std::string_view::npos ? upTo(message.substr(file)) : std::string_view();
}

}  // namespace ncclprobe::evidence
