#pragma once

#include <map>
#include <set>
#include <vector>

#include "repro/stages/p2p/copy_speed.hpp"
#include "repro/stages/p2p/link_schedule.hpp"
#include "repro/workers/worker_pool.hpp"

namespace ncclprobe::repro {

/// The ranks' workers, as the raw copies need them. Every call may throw RunEnded.
class CopyWorkers {
 public:
  using Requests = std::map<int, Request>;
  using Answers = std::map<int, BatchResult>;

  virtual ~CopyWorkers() = default;

  /// Asks each rank's worker on its own, all at the same time.
  virtual Answers ask(const Requests& requests) = 0;
  /// Adds the incidents of `failed` to the evidence, and replaces those workers and the `bystanders`, whose failures
  /// only followed a partner's death. Returns the ranks whose new worker has opened its GPU.
  virtual std::vector<int> replace(const Answers& failed, const std::set<int>& bystanders) = 0;
  virtual uint64_t nextSeed() = 0;
};

/// Tests the copies between the GPUs of each host, and between each GPU and its host.
class LinkTest {
 public:
  LinkTest(const Evidence& evidence, CopyWorkers& workers);

  void run();
  /// Gives every link, tested or not, even if `run` was cut short.
  [[nodiscard]] std::vector<LinkResult> links() const;
  [[nodiscard]] std::vector<HostCopy> hostCopies() const;

 private:
  using Answers = CopyWorkers::Answers;

  void exportMemory(std::vector<int> ranks);
  /// Replaces the workers whose answers hold an incident, and returns the ranks that have a new one.
  std::vector<int> replaceFailed(Answers answers, const std::set<int>& bystanders = {});
  void judgeHostCopies();
  void runRounds();
  void runRound(const std::vector<Link>& links);
  /// Reads the answers of a link's two workers, both of which were still running after the copy.
  [[nodiscard]] LinkResult resultOf(const Link& link, const BatchResult& copy, const BatchResult* check) const;
  void measureSlowLinksAlone();
  [[nodiscard]] double gbps(double seconds) const;

  const Evidence& evidence_;
  CopyWorkers& workers_;
  Topology topology_;
  uint64_t bytes_;
  std::map<std::string, LinkSchedule> schedules_;  ///< By host.
  std::map<int, Reply> exports_;                   ///< Of the ranks that are ready for copies.
  std::map<int, HostCopy> hostCopies_;
  std::optional<CopySpeed> speed_;  ///< It is set while links are measured alone.
};

}  // namespace ncclprobe::repro
