#include "evidence/worker_log.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "evidence/nccl_line.hpp"
#include "evidence/secrets.hpp"
#include "evidence/signatures.hpp"

namespace ncclprobe::evidence {
namespace {

constexpr size_t kHeadBytes = 256 << 10;
constexpr size_t kKeptLineBytes = 1000;
constexpr size_t kMostNames = 8;
constexpr size_t kMostWarnings = 12;
constexpr size_t kMostPeers = 128;
constexpr size_t kMostShmFiles = 8192;

void addName(std::set<std::string>& names, std::string_view name) {
  if (!name.empty() && names.size() < kMostNames) names.emplace(name.substr(0, kKeptLineBytes));
}

/// NCCL goes on when a port goes down, but that warning names the card that a failed trial should do without.
bool isHarmless(std::string_view warning) {
  const std::vector<Match> matches = matchSignatures(warning, knowledge::kOwnWarning);
  const auto harmless = [](const Match& match) { return match.sign.meaning() == knowledge::Meaning::Harmless; };
  return std::ranges::any_of(matches, harmless) && std::ranges::count(matches, Sign("ib-port-down"), &Match::sign) == 0;
}

}  // namespace

void TextEnds::append(std::string_view bytes, size_t growth) {
  const size_t intoHead = std::min(bytes.size(), kHeadBytes - head.size());
  head += bytes.substr(0, intoHead);
  tail += bytes.substr(intoHead);
  if (tail.size() <= growth * kHeadBytes) return;
  dropped += tail.size() - kHeadBytes;
  tail.erase(0, tail.size() - kHeadBytes);
}

void addDigests(Trial& trial, const std::function<LogDigest(int rank)>& digestOf) {
  std::set<std::string> transports;
  std::set<std::string> networks;
  std::set<std::string> seen;
  for (int rank : trial.spec.ranks) {
    const LogDigest digest = digestOf(rank);
    transports.insert(digest.transports.begin(), digest.transports.end());
    networks.insert(digest.networks.begin(), digest.networks.end());
    for (const std::string& line : digest.warnings) {
      std::string shape(parseNcclLine(line).value_or(NcclLine{}).message.substr(0, 48));
      std::erase_if(shape, [](unsigned char letter) { return std::isdigit(letter) != 0; });
      const bool isNew = seen.insert(shape).second;
      if (!isNew && trial.warnings.size() >= kMostWarnings) continue;
      // Each end of a failed RDMA request knows only its own card, so the same warning from another rank is news.
      RankLine warning = readWarning(rank, line);
      const bool ofCard = knowledge::shows(warning.signs, {"ib-retries"}) &&
                          seen.insert(fmt::format("{} {}", rank, join(warning.devices, " "))).second;
      if (isNew || ofCard) trial.warnings.push_back(std::move(warning));
    }
  }
  std::stable_partition(trial.warnings.begin(), trial.warnings.end(),
                        [](const RankLine& line) { return !knowledge::shows(line.signs, {"fallout"}); });
  trial.warnings.resize(std::min(trial.warnings.size(), kMostWarnings));
  trial.transports.assign(transports.begin(), transports.end());
  trial.networks.assign(networks.begin(), networks.end());
}

void WorkerLog::append(std::string_view bytes) {
  ends_.append(bytes, 2);
  splitter_.append(bytes, [this](std::string_view line, uint64_t /*number*/) { read(line); });
}

void WorkerLog::beginTrial() {
  digest_ = {};
  p2pPeers_.clear();
}

std::string WorkerLog::text() const {
  if (ends_.dropped == 0) return maskSecretLines(ends_.head + ends_.tail);
  // The line that was cut may have lost the name that gives its secret away.
  const size_t resume = ends_.tail.find('\n') + 1;
  return maskSecretLines(fmt::format("{}\n[ncclprobe left out {} bytes here]\n{}", ends_.head, ends_.dropped + resume,
                                     ends_.tail.substr(resume)));
}

void WorkerLog::read(std::string_view line) {
  const auto parsed = parseNcclLine(line);
  if (!parsed) return;
  const std::string_view message = parsed->message;
  if (parsed->level == LogLevel::Warn && digest_.warnings.size() < kMostNames && !isHarmless(line))
    digest_.warnings.push_back(maskSecrets(line).substr(0, kKeptLineBytes));
  if (const auto transport = transportIn(message); transport && !transport->kind.empty()) {
    addName(digest_.transports,
            fmt::format("{}/{}{}", transport->family, transport->kind, transport->gdr ? "/GDRDMA" : ""));
  } else if (showsNvls(message)) {
    addName(digest_.transports, "NVLS");
  }
  if (const auto peer = p2pReceiverIn(message); peer && p2pPeers_.size() < kMostPeers) p2pPeers_.insert(*peer);
  addName(digest_.networks, networkIn(message));
  if (const auto file = shmFileIn(message); !file.empty() && shmFiles_.size() < kMostShmFiles)
    shmFiles_.emplace_back(file);
}

}  // namespace ncclprobe::evidence
