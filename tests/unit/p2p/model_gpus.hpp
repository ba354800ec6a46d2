#pragma once

#include <fmt/core.h>

#include <functional>

#include "diagnosis/detector.hpp"
#include "diagnosis/resolver.hpp"
#include "evidence/signatures.hpp"
#include "repro/stages/p2p/link_test.hpp"
#include "schema/host_copies.hpp"

// Made-up hosts, and workers that answer the p2p stage at once and in one process.
namespace ncclprobe::repro {

enum class Board {
  Unread,    ///< Preflight saw no PCI tree.
  Switches,  ///< Pairs of GPUs share a PCIe switch, and each socket has four GPUs.
  NvSwitch,
};

inline Evidence cluster(int hosts, int gpus, Board board) {
  Evidence evidence{.plan = Plan{.stages = {Stage::P2p}}, .stages = {{"preflight", Outcome::Pass}}};
  for (int index = 0; index < hosts; ++index) {
    HostFacts& host = evidence.hosts.emplace_back(HostFacts{.name = fmt::format("n{}", index)});
    for (int gpu = 0; gpu < gpus; ++gpu) {
      const int rank = index * gpus + gpu;
      const std::string pci = fmt::format("gpu{}", gpu);
      evidence.ranks.push_back(
          {.rank = rank,
           .host = host.name,
           .local_rank = gpu,
           .identity = {.gpu_name = "H", .gpu_uuid = fmt::format("GPU-{}", rank), .pci = pci, .nccl_version = 22707}});
      host.gpus.push_back({.index = gpu, .pci = pci});
      if (board == Board::NvSwitch) host.gpus.back().nvlinks = {.active = 18, .to_switches = 18, .gbps = 450};
      if (board == Board::Unread) continue;
      const std::string upstream = fmt::format("switch{}", gpu / 2);
      if (gpu % 2 == 0) host.pci.push_back({.address = upstream, .parent = "root"});
      host.pci.push_back({.address = "port" + pci, .parent = upstream});
      host.pci.push_back({.address = pci,
                          .kind = PciKind::Gpu,
                          .parent = "port" + pci,
                          .numa = gpu / 4,
                          .max_width = 16,
                          .max_speed = 16});
    }
  }
  return evidence;
}

inline BatchResult failedIn(int rank, Role role, const Step& step, const std::string& message = "") {
  const std::map<Role, Outcome> outcomes{{Role::Crashed, Outcome::Crash},
                                         {Role::Frozen, Outcome::Hang},
                                         {Role::Waiting, Outcome::Hang},
                                         {Role::Failed, Outcome::Error},
                                         {Role::SawWrongData, Outcome::Corrupt}};
  BatchResult result{.incident = Incident{.stage = Stage::P2p,
                                          .outcome = outcomes.at(role),
                                          .at = step,
                                          .groups = {{role, step, message, {rank}, evidence::signsOfError(message)}}}};
  if (role == Role::Failed) result.replies[rank].error = {ErrorKind::Cuda, 1, message};
  return result;
}

class ModelWorkers final : public CopyWorkers {
 public:
  explicit ModelWorkers(Evidence made) : evidence(std::move(made)), topology_(evidence) {}

  Evidence evidence;
  std::map<Link, Outcome> faults;
  std::map<Link, int> strikes;  ///< A fault that is listed here strikes only so many times.
  std::string error = "an illegal memory access was encountered";
  std::map<int, double> host_slowdown;
  double shared_uplink = 1;  ///< The slowdown of rank 0's copies while others copy too.
  /// Before the batch of requests with this number, this rank's worker dies or freezes.
  std::multimap<int, std::pair<int, Role>> deaths;
  int batches = 0;
  int last_batch = INT_MAX;  ///< The run ends in it.
  int deadlines = 0;         ///< How many batches waited for a hang.

  /// Runs the stage, and gives the verdict of the detectors that read it.
  Verdict run() {
    LinkTest test(evidence, *this);
    try {
      test.run();
      evidence.stage_results["p2p"] = encode(HostCopies{test.hostCopies()});
    } catch (const RunEnded& ended) {
      evidence.early_end = ended.end();
    }
    evidence.links = test.links();
    diagnosis::Detectors detectors = diagnosis::peerDetectors();
    std::ranges::move(diagnosis::symptomDetectors(), std::back_inserter(detectors));
    return diagnosis::resolve(evidence, detectors);
  }

  Answers ask(const Requests& requests) override {
    if (batches == last_batch) throw RunEnded({Interruption::Budget});
    for (auto [entry, end] = deaths.equal_range(batches++); entry != end; ++entry) stopped_.insert(entry->second);
    Answers answers;
    for (const auto& [rank, request] : requests) answers[rank] = answer(rank, request, requests.size() == 1);
    deadlines += static_cast<int>(std::ranges::any_of(answers, [](const auto& entry) {
      return entry.second.incident && entry.second.incident->outcome == Outcome::Hang;
    }));
    return answers;
  }

  std::vector<int> replace(const Answers& failed, const std::set<int>& bystanders) override {
    std::vector<int> ranks(bystanders.begin(), bystanders.end());
    for (const auto& [rank, result] : failed) {
      evidence.incidents.push_back(result.incident.value());
      ranks.push_back(rank);
    }
    for (int rank : ranks) stopped_.erase(rank);
    return ranks;
  }

  uint64_t nextSeed() override { return 1; }

 private:
  [[nodiscard]] double secondsAt(double rated, double slowdown) const {
    return slowdown * static_cast<double>(evidence.plan->peer_bytes) / ((rated > 0 ? 0.6 * rated : 20) * 1e9);
  }

  BatchResult answer(int rank, const Request& request, bool alone) {
    const Step step{.activity = Activity::PeerCopy};
    if (stopped_.contains(rank)) return failedIn(rank, stopped_.at(rank), step);
    const double shared = rank == 0 && !alone ? shared_uplink : 1;
    Reply reply;
    if (request.task == Task::PeerExport || request.task == Task::HostCopy) {
      const double slowdown = host_slowdown.contains(rank) ? host_slowdown.at(rank) : 1;
      reply.to_host_seconds = reply.from_host_seconds = secondsAt(topology_.ratedPcieGbps(rank), shared * slowdown);
    } else if (request.task == Task::PeerCheck) {
      if (written_.erase({request.peer, rank}) == 0) reply.copies = {{.mismatch = Mismatch{.wrong = 1}}};
    } else if (request.task == Task::PeerCopy) {
      if (stopped_.contains(request.peer) && stopped_.at(request.peer) == Role::Crashed)
        return failedIn(rank, Role::Failed, step, "cudaIpcOpenMemHandle: invalid argument");
      const Link link{rank, request.peer};
      const bool strikesNow = faults.contains(link) && (!strikes.contains(link) || strikes.at(link)-- > 0);
      const Outcome fault = strikesNow ? faults.at(link) : Outcome::Pass;
      if (fault == Outcome::Hang) return failedIn(rank, Role::Waiting, step);
      if (fault == Outcome::Error) return failedIn(rank, Role::Failed, step, error);
      if (fault == Outcome::Crash) return failedIn(rank, Role::Crashed, step);
      if (fault != Outcome::Corrupt) written_.insert(link);
      reply.copies = {
          {.bytes = evidence.plan->peer_bytes,
           .seconds = secondsAt(topology_.ratedGbps(rank, request.peer), fault == Outcome::Slow ? 20 : shared)}};
    }
    return {.replies = {{rank, reply}}};
  }

  Topology topology_;
  std::map<int, Role> stopped_;
  std::set<Link> written_;
};

/// Gives the fault to each link for which `where` holds, unless the link fails already.
inline void strike(ModelWorkers& model, Outcome fault, const std::function<bool(int from, int to)>& where) {
  for (const RankFacts& from : model.evidence.ranks) {
    for (const RankFacts& to : model.evidence.ranks) {
      if (from.rank == to.rank || from.host != to.host || !where(from.rank, to.rank)) continue;
      Outcome& known = model.faults.try_emplace({from.rank, to.rank}, fault).first->second;
      if (known == Outcome::Slow) known = fault;
    }
  }
}

inline std::vector<Finding> findingsAbout(const Verdict& verdict, std::string_view id) {
  std::vector<Finding> found;
  std::ranges::copy_if(verdict.findings, std::back_inserter(found), [&](const Finding& one) { return one.id == id; });
  return found;
}

/// Throws unless there is exactly one.
inline Finding findingAbout(const Verdict& verdict, std::string_view id) {
  const std::vector<Finding> found = findingsAbout(verdict, id);
  if (found.size() != 1) throw std::runtime_error(fmt::format("{} findings about {}", found.size(), id));
  return found.front();
}

}  // namespace ncclprobe::repro
