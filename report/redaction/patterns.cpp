#include "report/redaction/patterns.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <initializer_list>

#include "base/text.hpp"

namespace ncclprobe::report {
namespace {

constexpr std::string_view kHex = "0123456789abcdefABCDEF";

std::string_view leading(std::string_view text, std::string_view letters) {
  text = text.substr(0, 64);
  return text.substr(0, text.find_first_not_of(letters));
}

bool endsWord(std::string_view text, size_t at) { return at >= text.size() || !isAlnum(text[at]); }

/// Tells whether the text starts with a whole word of this shape, in which 'x' is a hex digit.
bool hasShape(std::string_view text, std::string_view shape) {
  const auto fits = [](char letter, char wanted) {
    return wanted == 'x' ? kHex.find(letter) != std::string_view::npos : letter == wanted;
  };
  return std::ranges::equal(text.substr(0, shape.size()), shape, fits) && endsWord(text, shape.size());
}

Address hexAddress(std::string_view text, size_t length, const char* kind, size_t prefix = 0) {
  std::string digits = lowerCase(text.substr(prefix, length - prefix));
  std::erase_if(digits, [](char letter) { return !isAlnum(letter); });
  return {length, kind, digits};
}

std::string nearby(std::string_view before, size_t bytes) {
  return lowerCase(before.substr(before.size() - std::min(before.size(), bytes)));
}

std::optional<Address> ipv4At(std::string_view before, std::string_view text) {
  const std::string_view run = leading(text, "0123456789.");
  size_t length = 0;
  for (int part = 0; part < 4; ++part) {
    if (length >= run.size()) return std::nullopt;
    length = std::min(run.find('.', length + 1), run.size());
  }
  const std::string address(run.substr(0, length));
  in_addr parsed{};
  if (inet_pton(AF_INET, address.c_str(), &parsed) != 1) return std::nullopt;
  if (address.starts_with("127.") || address.starts_with("0.") || address.starts_with("255.")) return std::nullopt;
  const std::string context = nearby(before, 10);
  for (const char* version : {".so.", "==", "version ", "version: ", "cudnn "}) {
    if (context.ends_with(version)) return std::nullopt;
  }
  return Address{length, "ipv4", address};
}

std::optional<Address> ipv6At(std::string_view text) {
  std::string run(leading(text, "0123456789abcdefABCDEF:."));
  if (std::ranges::count(run, ':') < 2) return std::nullopt;
  std::array<unsigned char, 16> bytes{};
  // A port or a full stop may follow.
  while (!endsWord(text, run.size()) || inet_pton(AF_INET6, run.c_str(), bytes.data()) != 1) {
    const size_t cut = run.find_last_of(":.");
    if (cut == std::string::npos) return std::nullopt;
    run.resize(cut);
  }
  const bool cppName = run.find_first_of("0123456789") == std::string::npos ||
                       (run.ends_with("::") && std::ranges::count(run, ':') == 2);
  const auto zeros = std::ranges::find_if(bytes, [](unsigned char byte) { return byte != 0; }) - bytes.begin();
  if (cppName || zeros >= 15) return std::nullopt;
  if (zeros == 10 && bytes[10] == 0xff && bytes[11] == 0xff)
    return Address{run.size(), "ipv4", fmt::format("{}.{}.{}.{}", +bytes[12], +bytes[13], +bytes[14], +bytes[15])};
  return Address{run.size(), "ipv6", std::string(bytes.begin(), bytes.end())};
}

using Marks = std::initializer_list<std::string_view>;

constexpr size_t kMostWordBytes = 255;

bool endsWithAny(std::string_view text, Marks marks) {
  return std::ranges::any_of(marks, [&](std::string_view mark) { return text.ends_with(mark); });
}

bool isListed(std::string_view list, std::string_view word) { return contains(list, " " + lowerCase(word) + " "); }

/// Tells whether the text starts as the pattern does, in which '#' is a number.
bool startsLike(std::string_view text, std::string_view pattern) {
  for (char wanted : pattern) {
    const size_t length =
        wanted == '#' ? std::min(text.find_first_not_of("0123456789"), text.size()) : text.starts_with(wanted);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

/// Gives the label of "label: WORD" or "label=WORD" in lower case, or nothing.
std::string labelOf(std::string_view before) {
  constexpr std::string_view kSetting = " set by environment to ";
  const size_t end =
      before.ends_with(kSetting) ? before.size() - kSetting.size() : before.find_last_not_of(" \t:=\"'") + 1;
  if (!before.ends_with(kSetting) && before.find_first_of(":=", end) == std::string_view::npos) return "";
  return lowerCase(before.substr(end - std::min<size_t>(end, 24), std::min<size_t>(end, 24)));
}

bool isHost(const Word& word, std::string_view label) {
  const auto& [before, text, after] = word;
  return startsLike(after, ":#:# [") || startsLike(after, ":#:# NCCL") ||               // NCCL's prefix
         (before.ends_with('[') && startsLike(after, ":#]") && after.find(']') > 5) ||  // Open MPI's
         (endsWithAny(before, {" on ", "  "}) && after.starts_with(" device ") &&
          contains(before, " Pid ")) ||  // nccl-tests
         after.starts_with(" kernel: ") ||
         (before.ends_with("srun: error: ") && after.starts_with(": task")) ||
         (before.ends_with(" ON ") && after.starts_with(" CANCELLED")) ||
         endsWithAny(before, {"tcp://", " on node "}) ||
         (before.ends_with('@') && (after.starts_with(":~") || after.starts_with(":/") || after.starts_with(" ~"))) ||
         (endsWithAny(label, {"hostname", "_addr", "_host", "nodename", "nodelist", "_endpoint", "nccl_comm_id",
                              "nccl_hostid"})) ||
         (label.ends_with(" host") &&
          contains(before.substr(before.size() - std::min<size_t>(before.size(), 6)), " : "));  // torchrun
}

}  // namespace

std::optional<Address> addressAt(std::string_view before, std::string_view text) {
  constexpr std::array<std::pair<std::string_view, const char*>, 4> kShapes{{
      {"xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx", "uuid"},
      {"xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx:xx", "mac"},  // IP over InfiniBand
      {"xx:xx:xx:xx:xx:xx", "mac"},
      {"xx-xx-xx-xx-xx-xx", "mac"},
  }};
  if (auto address = ipv6At(text); address && !hasShape(text, kShapes[1].first)) return address;
  for (const auto& [shape, kind] : kShapes) {
    if (hasShape(text, shape)) return hexAddress(text, shape.size(), kind);
  }
  if (hasShape(text, "xxxx:xxxx:xxxx:xxxx")) return hexAddress(text, 19, "guid");
  if (text.starts_with("enx") && hasShape(text.substr(3), "xxxxxxxxxxxx")) return hexAddress(text, 15, "mac", 3);
  const size_t prefix = text.starts_with("0x") ? 2 : 0;
  const size_t digits = leading(text.substr(prefix), kHex).size();
  if (digits >= 12 && endsWord(text, prefix + digits)) {
    const std::string context = nearby(before, 24);
    if (labelOf(before).ends_with("guid") || contains(context, "uid") || contains(context, "gid") ||
        contains(context, "host_hash"))
      return hexAddress(text, prefix + digits, digits == 32 ? "uuid" : "guid", prefix);
  }
  return ipv4At(before, text);
}

Word wordAt(std::string_view text, size_t at) {
  const auto inWord = [](char letter) { return isAlnum(letter) || letter == '.' || letter == '-' || letter == '_'; };
  size_t end = at;
  while (end < text.size() && end - at < kMostWordBytes && inWord(text[end])) ++end;
  while (end > at && !isAlnum(text[end - 1])) --end;
  const size_t context = std::min<size_t>(at, 80);
  return {text.substr(at - context, context), text.substr(at, end - at), text.substr(end, 80)};
}

std::optional<NameKind> kindFromContext(const Word& word) {
  const std::string label = labelOf(word.before);
  if (endsWithAny(label, {"serial number", "serial", "serial_number", "s/n", "gpu pdi"}) &&
      word.text.size() >= kShortestSerial)
    return NameKind::Serial;
  if (std::ranges::none_of(word.text, [](unsigned char letter) { return std::isalpha(letter) != 0; }))
    return std::nullopt;
  if (endsWithAny(word.before, {"/home/", "/homes/", "/users/", "/Users/", "/user/", "/u/", "/scratch/"}) ||
      endsWithAny(label, {"user", "username", "logname"})) {
    return NameKind::User;
  }
  if (word.after.starts_with('@')) {
    const Word next = wordAt(word.after, 1);
    if (isQualifiedHost(next.text) || isHost(next, "")) return NameKind::User;
  }
  return isHost(word, label) || isQualifiedHost(word.text) ? std::optional(NameKind::Host) : std::nullopt;
}

bool isCommonWord(std::string_view name) {
  constexpr std::string_view kWords =
      " a all an and at auto bin bus by cache channel cloud cluster comm compute config container copy cpu cuda data"
      " default dev device docker driver env error fabric failed false file for from gpu gpus hang has home host hosts"
      " ib in info init is it job kernel lib link links linux local log machine main master memory mpi mpirun nccl"
      " ncclprobe net network nic no node nodes none not null nvidia nvlink of off on one or out p2p pass pci peer "
      "probe"
      " python rank ranks report ring root run server shared shm size slow socket srun stage switch system test the"
      " time tmp to torch tree trial true ubuntu unknown user usr via vm warn with work worker ";
  return name.size() < 2 || isListed(kWords, name) || (name.size() < 6 && parseNumber<int>(name));
}

bool isUsedAsName(const Word& word, NameKind kind) {
  if (kindFromContext(word) == kind) return true;
  const auto& [before, text, after] = word;
  if (kind != NameKind::Host) return kind == NameKind::User && (before.ends_with('/') && after.starts_with('/'));
  if (endsWithAny(before, {"-H ", "-w ", "@"}) || (startsLike(after, ":#") && !before.ends_with("evidence/")))
    return true;
  // "on link" names a host; "on link 0->1" does not.
  const bool endsPhrase = after.empty() || contains(",;:.)\n", after.substr(0, 1));
  return (before.ends_with(" on ") && !startsLike(after, " #")) ||
         (endsPhrase && endsWithAny(before, {"host ", "hosts "}));
}

bool isQualifiedHost(std::string_view word) {
  constexpr std::string_view kEndings =
      " com net org edu gov mil io ai cloud internal local localdomain lan cluster corp intra hpc example invalid"
      " at au be br ca ch cn cz de dk es eu fi fr hk il in it jp kr nl no nz ru se sg tw uk us ";
  const size_t dot = word.rfind('.');
  if (dot == std::string_view::npos || !isListed(kEndings, word.substr(dot + 1))) return false;
  const bool isPublic =
      endsWithAny(word, {"docs.nvidia.com", "www.nvidia.com", "developer.nvidia.com", "pytorch.org", "github.com"});
  const bool qualified =
      word.find('.') < dot || endsWithAny(word, {".com", ".org", ".edu", ".local", ".lan", ".internal"});
  return qualified && !isPublic && !word.starts_with("torch.");
}

}  // namespace ncclprobe::report
