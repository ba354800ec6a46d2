#pragma once

#include <optional>
#include <random>
#include <string>
#include <vector>

#include "repro/search/search.hpp"

// A model of a cluster, for running the pure search at any size. The search sees only its trials.
namespace ncclprobe::benchmark {

/// Strikes when all its conditions hold.
struct ModelFault {
  Outcome effect = Outcome::Hang;  ///< Slow makes a connection 20 times slower.
  std::optional<int> rank;
  std::vector<int> hosts;    ///< All of them take part.
  bool neighbours = false;   ///< The two hosts must also be neighbours in the ring.
  std::optional<Link> link;  ///< Its ends are neighbours in the ring, in this direction.
  std::string transport;     ///< "P2P", "SHM", "NET/IB" or "NET/Socket"; of a connection of that rank or host.
  std::string proto;
  size_t min_ranks = 1;
  uint64_t min_bytes = 0;
  double chance = 1;
};

class ModelCluster : public repro::Experiments {
 public:
  ModelCluster(int hosts, int ranksPerHost, std::vector<ModelFault> faults, uint64_t seed);

  [[nodiscard]] static std::string hostName(int host) { return "host" + std::to_string(host); }
  [[nodiscard]] int rounds() const { return rounds_; }
  /// How often a fault other than slowness has struck.
  [[nodiscard]] int strikes() const { return strikes_; }

  /// Throws if the trials share a rank.
  std::vector<Trial> run(const std::vector<TrialSpec>& specs) override;
  void improved(const SearchResult& result) override {
    if (on_improved) on_improved(result);
  }
  /// Whether some fault can make this trial fail.
  [[nodiscard]] bool exposed(const TrialSpec& spec) const;
  [[nodiscard]] bool exposedTo(const ModelFault& fault, const TrialSpec& spec) const;
  /// What a probe would know after one run of the whole job.
  Evidence afterFirstRun();
  /// What a probe would know once the whole job has failed; it is run until it does.
  Evidence afterFirstFailure();
  /// Runs the job and the search, as the probe does. The budget ends after `mostRounds`.
  Evidence probe(int mostRounds = INT32_MAX);

  double kill_chance = 0;                             ///< The odds that a worker of a trial is killed from outside.
  double noise = 0;                                   ///< A run is slower than it could be by up to this share.
  bool rated = false;                                 ///< The hosts say how fast their NVLinks and ports are.
  int hosts_per_rack = 1;                             ///< NVLink joins the hosts of a rack.
  std::function<void(std::vector<Trial>&)> on_round;  ///< It sees each round's trials, and may change them.
  std::function<void(const SearchResult&)> on_improved;

 private:
  struct Edge {
    int from;
    int to;
    std::string transport;
  };

  [[nodiscard]] std::vector<Edge> edgesOf(const TrialSpec& spec) const;
  [[nodiscard]] bool meets(const ModelFault& fault, const TrialSpec& spec, const Edge& edge) const;
  /// The first size at which it strikes.
  [[nodiscard]] std::optional<uint64_t> strikesAt(const ModelFault& fault, const TrialSpec& spec,
                                                  const std::vector<Edge>& edges) const;
  [[nodiscard]] double rateOf(const TrialSpec& spec, const std::vector<Edge>& edges) const;
  [[nodiscard]] HostFacts factsOf(int host) const;
  void fail(Trial& trial, Outcome outcome, uint64_t bytes);
  Trial runOne(const TrialSpec& spec);

  int hosts_;
  int ranksPerHost_;
  std::vector<ModelFault> faults_;
  std::mt19937_64 random_;
  int rounds_ = 0;
  int strikes_ = 0;
};

}  // namespace ncclprobe::benchmark
