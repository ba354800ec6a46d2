#include "knowledge/settings.hpp"

#include <algorithm>

#include "knowledge/tuning_list.hpp"

namespace ncclprobe::knowledge {

// NOLINTNEXTLINE(readability-function-size): it is one table.
const std::vector<Setting>& settings() {
  using enum Agreement;
  using enum Feature::Assumed;
  using Network = Feature::Network;
  static const Feature kShm{{"SHM/"}, WithinHost};
  static const Feature kIb{{"NET/"}, BetweenHosts, Network::Ib};
  static const Feature kOverIb{.network = Network::Ib};
  static const Feature kCollectives{.collectives = true};

  // Among switches that are equally cheap and equally hinted at, the search keeps this order.
  // clang-format off
  static const std::vector<Setting> kSettings{
      // Within a host
      {.variable = "NCCL_NVLS_ENABLE", .agreement = Logged, .defaults = "2", .switches = {
          {.name = "nvls-off", .value = "0", .acts_on = {{"NVLS"}, IfHinted}, .hints = {"in-nvls"}, .tried_first = true,
           .removes = Feature{{"NVLS"}}, .means = "nvls-broken"_cause, .switches_off = "NVLS (NVLink SHARP)"}}},
      {.variable = "NCCL_MNNVL_ENABLE", .agreement = Logged, .defaults = "2", .switches = {
          {.name = "mnnvl-off", .value = "0", .cost = Cost::Moderate, .acts_on = {{"P2P/MNNVL"}, IfHinted},
           .hints = {"in-mnnvl"}, .removes = Feature{{"P2P/MNNVL"}}}}},
      {.variable = "NCCL_CUMEM_HOST_ENABLE", .agreement = Logged, .defaults = "-1", .switches = {
          {.name = "cumem-host-off", .value = "0", .topic = "cumem", .acts_on = kShm, .from_version = 22400,
           .hints = {"in-shm", "shm-size-zero"}, .useless_after = {"shm-full"}}}},
      {.variable = "NCCL_CUMEM_ENABLE", .agreement = Logged, .defaults = "-2 1", .switches = {
          {.name = "cumem-off", .value = "0", .topic = "cumem", .acts_on = {{"P2P/CUMEM"}, WithinHost},
           .from_version = 21800, .hints = {"in-p2p"}, .bad_copies = BadCopies::PointElsewhere,
           .removes = Feature{{"P2P/CUMEM"}}}}},
      {.variable = "NCCL_P2P_LEVEL", .agreement = Logged, .form = Form::Level, .picks_transport = true, .switches = {
          {.name = "p2p-level", .cost = Cost::Moderate, .topic = "p2p", .acts_on = {{"P2P/"}, WithinHost},
           .bad_copies = BadCopies::PointToIt, .means = "p2p-transport-broken"_cause,
           .switches_off = "P2P between distant GPUs"}}},
      {.variable = "NCCL_P2P_DISABLE", .agreement = Logged, .picks_transport = true, .defaults = "0", .switches = {
          {.name = "p2p-off", .value = "1", .cost = Cost::Transport, .topic = "p2p", .acts_on = {{"P2P/"}, WithinHost},
           .hints = {"in-p2p"}, .bad_copies = BadCopies::PointToIt, .removes = Feature{{"P2P/"}},
           .means = "p2p-transport-broken"_cause, .switches_off = "NCCL's P2P transport"}}},
      {.variable = "NCCL_SHM_DISABLE", .agreement = Logged, .picks_transport = true, .defaults = "0", .switches = {
          {.name = "shm-off", .value = "1", .cost = Cost::Transport, .acts_on = kShm,
           .hints = {"in-shm", "dev-shm-named", "shm-full", "shm-create", "shm-attach"}, .removes = Feature{{"SHM/"}},
           .means = "shm-transport-broken"_cause, .switches_off = "NCCL's SHM transport"}}},
      // Between hosts
      {.variable = "NCCL_SOCKET_IFNAME", .agreement = MayDiffer, .switches = {
          {.name = "interface", .cost = Cost::None, .means = std::nullopt}}},
      {.variable = "NCCL_IB_GID_INDEX", .agreement = MayDiffer, .switches = {
          {.name = "gid-index", .acts_on = kOverIb, .hints = {"vendor-error-129", "ib-modify-qp"}, .keeps = kOverIb}}},
      // Whatever points to InfiniBand points to its cards too, so each is left out before all of them are.
      {.variable = "NCCL_IB_HCA", .agreement = MayDiffer, .switches = {
          {.name = "hca", .cost = Cost::Moderate, .acts_on = kIb, .hints = {"in-ib"}, .keeps = kOverIb}}},
      {.variable = "NCCL_NET_GDR_LEVEL", .form = Form::Level, .switches = {
          {.name = "gdr-off", .value = "LOC", .cost = Cost::Moderate, .acts_on = {{"/GDRDMA"}},
           .hints = {"vendor-error-81", "ibv-reg-mr"}, .removes = Feature{{"/GDRDMA"}}}}},
      {.variable = "NCCL_PXN_DISABLE", .switches = {
          {.name = "pxn-off", .value = "1", .acts_on = {{"/GDRDMA", "P2P/"}}, .reroutes = true}}},
      {.variable = "NCCL_CROSS_NIC", .form = Form::Enables, .switches = {
          {.name = "cross-nic-off", .value = "0", .acts_on = kIb, .hints = {"ib-modify-qp"}, .needs_hint = true,
           .keeps = kOverIb, .reroutes = true}}},
      {.variable = "NCCL_NET_PLUGIN", .form = Form::Name, .switches = {
          {.name = "plugin-off", .value = "none", .cost = Cost::Moderate, .topic = "network",
           .acts_on = {{"NET/"}, BetweenHosts, Network::Plugin}, .removes = Feature{.network = Network::Plugin}}}},
      // The HPC-X plugin reads a variable of its own. Once the plugin is off, NCCL's own transport would take over.
      {.variable = "NCCL_IB_DISABLE", .agreement = Logged, .defaults = "0", .switches = {
          {.name = "ib-off", .value = "1", .cost = Cost::Network, .topic = "network",
           .acts_on = {{"NET/"}, BetweenHosts, Network::OwnIb}, .hints = {"in-ib"}, .removes = kOverIb,
           .means = "ib-transport-broken"_cause, .switches_off = "InfiniBand or RoCE"},
          {.name = "ib-off", .value = "1", .cost = Cost::Network, .topic = "network",
           .also = {{"NCCL_IBEXT_DISABLE", "1"}}, .acts_on = {{"NET/"}, BetweenHosts, Network::PluginIb},
           .hints = {"in-ib"}, .removes = kOverIb, .means = "ib-transport-broken"_cause,
           .switches_off = "InfiniBand or RoCE"}}},
      {.variable = "NCCL_NET", .agreement = Logged, .form = Form::Name, .switches = {
          {.name = "sockets-only", .value = "Socket", .cost = Cost::Network, .topic = "network",
           .also = {{"NCCL_NET_PLUGIN", "none"}}, .acts_on = {{"NET/"}, BetweenHosts, Network::NotSockets},
           .hints = {"in-ib"}, .removes = Feature{.network = Network::NotSockets},
           .means = "net-transport-broken"_cause, .switches_off = "every network but sockets"},
          {.name = "any-network", .unsets = true, .cost = Cost::None, .topic = "network", .hints = {"network-missing"},
           .needs_hint = true, .replaces_refused = true, .means = "bad-setting"_cause},
          // This is for a value from nccl.conf, which cannot be unset, and for hosts that have different networks.
          {.name = "socket-network", .value = "Socket", .cost = Cost::None, .topic = "network",
           .hints = {"network-missing"}, .needs_hint = true, .replaces_refused = true, .means = "bad-setting"_cause}}},
      // LL128, ^LL and ^Simple all force LL128 past NCCL's hardware check, so none of them is ever tried.
      {.variable = "NCCL_PROTO", .agreement = Logged, .form = Form::List, .list_of = "Simple LL LL128", .switches = {
          {.name = "ll128-off", .value = "^LL128", .acts_on = kCollectives, .hinted_by_value = forcesLl128,
           .means = "ll128"_cause},
          {.name = "proto-simple", .value = "Simple", .cost = Cost::Moderate, .includes = "ll128-off",
           .acts_on = kCollectives, .in_plainest = true},
          // Beside the tree, NCCL 2.32 finds no way to run an allgather.
          {.name = "proto-ll", .value = "LL", .cost = Cost::Heavy, .clashes_with = "tree", .acts_on = kCollectives},
          {.name = "valid-protocol", .value = "Simple", .cost = Cost::None, .hints = {"bad-setting"},
           .needs_hint = true, .replaces_refused = true, .means = "bad-setting"_cause}}},
      // Plain Tree breaks the collectives that have no tree. From 2.24, it can be limited to allreduce.
      {.variable = "NCCL_ALGO", .agreement = Logged, .form = Form::List,
       .list_of = "Ring Tree CollNetDirect CollNetChain NVLS NVLSTree PAT", .switches = {
          {.name = "ring", .value = "Ring", .acts_on = kCollectives, .in_plainest = true, .reroutes = true},
          {.name = "tree", .value = "allreduce:tree", .cost = Cost::Moderate, .acts_on = kCollectives,
           .from_version = 22400, .reroutes = true},
          {.name = "tree", .value = "Tree", .cost = Cost::Moderate, .acts_on = kCollectives, .before_version = 22400,
           .allreduce_only = true, .reroutes = true},
          {.name = "valid-algorithm", .value = "Ring", .cost = Cost::None, .hints = {"bad-setting"},
           .needs_hint = true, .replaces_refused = true, .means = "bad-setting"_cause}}},
      // The search changes these only to make them equal.
      {.variable = "NCCL_BUFFSIZE", .agreement = Logged, .defaults = "-2 4194304"},
      {.variable = "NCCL_LL_BUFFSIZE", .agreement = Logged, .defaults = "-2"},
      {.variable = "NCCL_LL128_BUFFSIZE", .agreement = Logged, .defaults = "-2"},
      {.variable = "NCCL_NTHREADS", .agreement = Logged, .defaults = "-2"},
      {.variable = "NCCL_LL128_NTHREADS", .agreement = Logged, .defaults = "-2"},
      {.variable = "NCCL_MIN_NCHANNELS", .agreement = Logged, .defaults = "-2"},
      {.variable = "NCCL_MAX_NCHANNELS", .agreement = Logged, .defaults = "-2"},
      {.variable = "NCCL_P2P_NET_CHUNKSIZE", .agreement = Logged, .defaults = "131072", .read_late = true},
      {.variable = "NCCL_RUNTIME_CONNECT", .agreement = Logged, .form = Form::Enables, .defaults = "1"},
      {.variable = "NCCL_IB_QPS_PER_CONNECTION", .agreement = Logged, .defaults = "1", .read_late = true},
      {"NCCL_NET_GDR_READ", Required, Form::Enables},
      {"NCCL_IB_PCI_RELAXED_ORDERING", Required, Form::Enables}, {"NCCL_IB_MERGE_NICS", Required, Form::Enables},
      // The search never changes these. The two ids of MNNVL say which rack a rank is in.
      {"NCCL_MNNVL_CLIQUE_ID", MayDiffer}, {"NCCL_MNNVL_UUID", MayDiffer}, {"NCCL_GRAPH_FILE", MayDiffer},
      {"NCCL_IB_ADDR_RANGE", MayDiffer}, {"NCCL_IB_PKEY", MayDiffer}, {"NCCL_NET_FORCE_MERGE", MayDiffer},
      {"NCCL_PROXY_CPUSET", MayDiffer},
      {.variable = "NCCL_HOSTID", .agreement = MayDiffer, .picks_transport = true},
      {.variable = "NCCL_TOPO_FILE", .agreement = MayDiffer, .picks_transport = true},
      {"NCCL_TOPO_", MayDiffer}, {"NCCL_DEBUG", MayDiffer}, {"NCCL_OOB_NET_IFNAME", MayDiffer},
      {"NCCL_RAS_", MayDiffer}, {"NCCL_GRAPH_DUMP_", MayDiffer}, {"NCCL_CONF_FILE", MayDiffer},
      {"NCCL_SET_THREAD_NAME", MayDiffer}, {"NCCL_HOME", MayDiffer}, {"NCCL_ROOT", MayDiffer},
      {"NCCL_VERSION", MayDiffer}, {"NCCL_INCLUDE", MayDiffer}, {"NCCL_LIB", MayDiffer}, {"NCCL_PROFILER_", MayDiffer},
      {"NCCL_IGNORE_CPU_AFFINITY", MayDiffer}, {"NCCL_MULTI_RANK_GPU_", MayDiffer},
  };
  // clang-format on
  return kSettings;
}

const Setting* findSetting(std::string_view variable) {
  const auto found = std::ranges::find_if(settings(), [&](const Setting& row) {
    return row.agreement == Agreement::MayDiffer ? variable.starts_with(row.variable) : variable == row.variable;
  });
  return found == settings().end() ? nullptr : &*found;
}

const Switch* findSwitch(std::string_view name) {
  for (const Setting& setting : settings()) {
    const auto found = std::ranges::find(setting.switches, name, &Switch::name);
    if (found != setting.switches.end()) return &*found;
  }
  return nullptr;
}

Form formOf(std::string_view variable) {
  if (variable.ends_with("_DISABLE")) return Form::Disables;
  if (variable.ends_with("_ENABLE")) return Form::Enables;
  if (variable.starts_with("NCCL_MAX_")) return Form::Ceiling;
  const Setting* row = findSetting(variable);
  return row == nullptr ? Form::Choice : row->form;
}

bool forcesLl128(std::string_view protocols) {
  const TuningList list("NCCL_PROTO", protocols);
  return std::ranges::any_of(list.allowed, [](const TuningList::Words& allowed) { return allowed.contains("LL128"); });
}

}  // namespace ncclprobe::knowledge
