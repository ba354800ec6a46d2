// Walks through the graph of waits. None recurses, since a chain may hold every rank.
#include "diagnosis/rules/calls/waits.hpp"

namespace ncclprobe::diagnosis::calls {

std::vector<size_t> Gate::blockers() const {
  std::vector<size_t> all = missing;
  all.insert(all.end(), queued.begin(), queued.end());
  return all;
}

std::vector<const Gate*> Waits::reachedFrom(const std::vector<size_t>& processes) const {
  std::vector<const Gate*> reached;
  std::vector<bool> gateSeen(gates.size());
  std::vector<bool> processSeen(gates_of.size());
  const auto visit = [&](size_t process) {
    if (processSeen[process]) return;
    processSeen[process] = true;
    for (size_t gate : gates_of[process]) {
      if (!gateSeen[gate]) reached.push_back(&gates[gate]);
      gateSeen[gate] = true;
    }
  };
  for (size_t process : processes) visit(process);
  for (size_t next = 0; next < reached.size();) {
    for (size_t process : reached[next++]->blockers()) visit(process);
  }
  return reached;
}

std::vector<const Gate*> Waits::cycleFrom(const std::vector<size_t>& processes) const {
  // The nodes are the processes, then the gates.
  const size_t firstGate = gates_of.size();
  std::vector<std::vector<size_t>> edges = gates_of;
  for (std::vector<size_t>& targets : edges) {
    for (size_t& target : targets) target += firstGate;
  }
  for (const Gate& gate : gates) edges.push_back(gate.blockers());

  std::vector<bool> onPath(edges.size());
  for (size_t start : processes) {
    std::vector<size_t> path{start};
    while (!path.empty()) {
      const size_t node = path.back();
      onPath[node] = !edges[node].empty();
      if (edges[node].empty()) {
        path.pop_back();
        continue;
      }
      const size_t next = edges[node].back();
      edges[node].pop_back();
      if (!onPath[next]) {
        path.push_back(next);
        continue;
      }
      std::vector<const Gate*> cycle;
      for (auto step = std::ranges::find(path, next); step != path.end(); ++step) {
        if (*step >= firstGate) cycle.push_back(&gates[*step - firstGate]);
      }
      return cycle;
    }
  }
  return {};
}

}  // namespace ncclprobe::diagnosis::calls
