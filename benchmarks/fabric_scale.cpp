// Shows on a model how the fabric stage's time grows with the hosts. No data moves, and no message crosses a network.
#include <fmt/core.h>

#include "benchmarks/fabric/model_fabric.hpp"

int main() {
  using namespace ncclprobe;
  struct Case {
    const char* name;
    const char* faults;
    bool all_pairs;
  };
  fmt::print("{:<10} {:>5} {:>7} {:>6} {:>12} {:>7} {:>9} {:>8} {:>6}\n", "simulated", "hosts", "pairs", "steps",
             "queue pairs", "MB", "rank 0, s", "waits, s", "faults");
  for (const Case& each :
       {Case{"healthy", "", false}, {"dead card", ";hang,host=7,nic=3", false}, {"all pairs", "", true}}) {
    for (int hosts : {64, 128, 320, 640}) {
      benchmarks::ModelFabric model(fmt::format("hosts={};cards=8{}", hosts, each.faults));
      if (model.evidence.plan) model.evidence.plan->all_pairs = each.all_pairs;
      const Instant start = now();
      const FabricResult result = model.test();
      fmt::print("{:<10} {:>5} {:>6.1f}% {:>6} {:>12} {:>7.1f} {:>9.2f} {:>8.2f} {:>6}\n", each.name, hosts,
                 100.0 * static_cast<double>(result.host_pairs) / static_cast<double>(pairsAmong(hosts)), model.steps,
                 model.most_queue_pairs, static_cast<double>(model.message_bytes) / 1e6,
                 (since(start) - model.hosts_cpu).count(), model.waited.count(), result.faults.size());
    }
  }
}
