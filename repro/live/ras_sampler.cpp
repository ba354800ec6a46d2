#include "repro/live/ras_sampler.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/text.hpp"
#include "evidence/live/ras_answer.hpp"
#include "watchdog/dump.hpp"
#include "watchdog/procfs.hpp"

namespace ncclprobe::repro {
namespace {

using ProcessSamples = std::vector<ProcessSample>;

constexpr Seconds kRasCap{2.5};
constexpr Seconds kBetweenAnswers{2};

bool isUnread(const ProcessSample& sample) { return !sample.memory_read; }

bool lacksMembers(const ProcessSamples& samples) {
  std::map<std::string, int> missing;
  for (const ProcessSample& sample : samples) {
    for (const CommunicatorSample& own : sample.communicators) --missing.try_emplace(own.id, own.size).first->second;
  }
  return std::ranges::any_of(missing, [](const auto& entry) { return entry.second > 0; });
}

/// Gives the address by which RAS knows this host. It is empty if the answer is about another job.
std::string ownAddress(const ProcessSamples& listed, const ProcessSamples& samples) {
  std::map<std::string, int> matches;
  for (const ProcessSample& process : listed) {
    if (std::ranges::count(samples, process.pid, &ProcessSample::inner_pid) > 0) ++matches[process.host];
  }
  const auto best = std::ranges::max_element(matches, {}, [](const auto& entry) { return entry.second; });
  return best == matches.end() ? "" : best->first;
}

/// Gives the processes of the later answer, with what the earlier one adds. One that answered either time is not
/// silent.
ProcessSamples compared(const ProcessSamples& earlier, ProcessSamples later, Seconds between) {
  const auto counts = [](const ProcessSample& process) {
    std::map<std::string, std::pair<uint64_t, bool>> all;
    for (const CommunicatorSample& own : process.communicators) all[own.id] = {own.allLaunched(), own.starting};
    return all;
  };
  const auto key = [](const ProcessSample& process) { return std::tie(process.host, process.pid); };
  for (ProcessSample& process : later) {
    const auto before = std::ranges::lower_bound(earlier, key(process), {}, key);
    const bool known = before != earlier.end() && key(*before) == key(process);
    process.moved = !known || before->state != process.state || counts(*before) != counts(process);
    if (process.moved) process.state = ProcessState::Running;
    process.seconds = between.count();
  }
  return later;
}

void merge(ProcessSamples listed, ProcessSamples& samples) {
  const std::string here = ownAddress(listed, samples);
  if (here.empty()) return;
  const bool samePids = samples.front().inner_pid == samples.front().pid;
  const auto ownCount = std::ssize(samples);
  for (ProcessSample& process : listed) {
    const auto own =
        std::ranges::find(samples.begin(), samples.begin() + ownCount, process.pid, &ProcessSample::inner_pid);
    if (process.host != here || own == samples.begin() + ownCount) {
      if (process.host == here && samePids && process.state == ProcessState::Silent &&
          watchdog::threadIds(process.pid).empty())
        process.state = ProcessState::Gone;
      if (process.host == here) process.host = thisHost();
      samples.push_back(std::move(process));
    } else if (isUnread(*own)) {
      own->communicators = std::move(process.communicators);
      own->nccl_version = process.nccl_version;
      own->moved |= process.moved;
      if (own->state == ProcessState::Running) own->state = process.state;
    }
  }
}

}  // namespace

/// Each rank on the host may be the one that listens, and all have the same address.
std::string RasSampler::query() const {
  constexpr int kUsualPort = 28028;
  const int pid = pids_.front();
  // Reading the variables of a process that is stuck in a driver can block.
  if (!watchdog::sharesNamespace(pid, "net") || watchdog::readThread(pid, pid).state == "D") return "";
  const std::string setting = lookup(watchdog::environmentOf(pid), "NCCL_RAS_ADDR").value_or("");
  const int port = parseNumber<uint16_t>(setting.substr(setting.rfind(':') + 1)).value_or(kUsualPort);
  const std::string answer = watchdog::queryRas({port, "127.0.0.1", true}, kRasCap);
  return answer.empty() ? watchdog::queryRas({port, "::1", true}, kRasCap) : answer;
}

void RasSampler::ask() {
  asked_ = now();
  first_ = query();
}

std::string RasSampler::complete(ProcessSamples& samples) {
  const bool unread = std::ranges::any_of(samples, isUnread);
  if (!first_ && unread) ask();
  if (!first_) return "";
  const ProcessSamples earlier = evidence::processesInRasAnswer(*first_);
  if (!unread && !lacksMembers(samples)) return ownAddress(earlier, samples).empty() ? "" : *first_;
  if (!first_->empty()) std::this_thread::sleep_until(asked_ + kBetweenAnswers);
  const Seconds between = since(asked_);
  std::string answer = first_->empty() ? "" : query();
  const ProcessSamples later = evidence::processesInRasAnswer(answer);
  if (!ownAddress(earlier, samples).empty() && !ownAddress(later, samples).empty()) {
    merge(compared(earlier, later, between), samples);
    return answer;
  }
  const std::string counts = evidence::countsInRasText(answer);
  const auto isNamed = [&](const ProcessSample& own) {
    return contains(counts, fmt::format("process {} ", own.inner_pid));
  };
  if (counts == evidence::countsInRasText(*first_) && std::ranges::any_of(samples, isNamed)) return answer;
  samples.front().unseen.emplace_back(answer.empty() ? "NCCL's RAS did not answer: it needs NCCL 2.24 or later, and "
                                                       "ncclprobe must run in the job's network namespace"
                                                     : "NCCL's RAS gave no counts for this job: that needs NCCL 2.28.7 "
                                                       "or later, and a port that no other job uses");
  return "";
}

}  // namespace ncclprobe::repro
