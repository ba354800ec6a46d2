#include "repro/stages/fabric/ports.hpp"

#include <gtest/gtest.h>

namespace ncclprobe::repro::rdma {
namespace {

IbPort rocePort() {
  return {.device = "mlx5_0",
          .roce = true,
          .state = "ACTIVE",
          .gids = {{0, false, "fe80::1"},
                   {1, true, "fe80::1"},
                   {2, false, "10.1.0.5"},
                   {3, true, "10.1.0.5"},
                   {4, false, "10.2.0.5"},
                   {5, true, "10.2.0.5"},
                   {6, false, "fd00::5"},
                   {7, true, "fd00::5"}}};
}

int gidWith(Environment settings, int version = 0) {
  return chooseGidIndex(rocePort(), {.settings = std::move(settings), .identity = {.nccl_version = version}});
}

TEST(Ports, TheGidIsTheOneThatNcclWouldChoose) {
  EXPECT_EQ(gidWith({}), 3);
  EXPECT_EQ(gidWith({}, 22005), 0);
  EXPECT_EQ(gidWith({{"NCCL_IB_GID_INDEX", "0x5"}}, 22005), 5);
  EXPECT_EQ(gidWith({{"NCCL_IB_GID_INDEX", "-1"}}), 3);
  EXPECT_EQ(gidWith({{"NCCL_IB_ROCE_VERSION_NUM", "1"}}), 2);
  EXPECT_EQ(gidWith({{"NCCL_IB_ADDR_FAMILY", "AF_INET6"}}), 7);
  EXPECT_EQ(gidWith({{"NCCL_IB_ADDR_RANGE", "10.2.0.0/15"}}), 5);
  EXPECT_EQ(gidWith({{"NCCL_IB_ADDR_RANGE", "10.9.0.0/16"}}), 0);
  EXPECT_EQ(gidWith({{"NCCL_IB_ADDR_RANGE", "nonsense"}}), 3);
}

TEST(Ports, EachHasTheSettingsOfARankThatMayUseIt) {
  HostFacts host;
  host.rdma.ports = {{.device = "mlx5_0", .pci = "0000:90:00.0"},
                     {.device = "mlx5_1", .pci = "0000:10:00.0"},
                     {.device = "mlx5_2"},
                     {.device = "rdmap0", .efa = true}};
  const RankFacts first{.settings = {{"NCCL_IB_HCA", "mlx5_0,rdmap"}, {"NCCL_IB_SL", "2"}, {"NCCL_IB_TC", "106"}}};
  RankFacts second{.settings = {{"NCCL_IB_HCA", "=mlx5_1:1"}}};
  second.identity.process.file_settings = {{"NCCL_IB_PKEY", "1"}};
  const std::vector<ChosenPort> chosen = choosePorts(host, {&first, &second});
  ASSERT_EQ(chosen.size(), 2);
  EXPECT_EQ(std::tuple(chosen[0].port->device, chosen[0].pkey_index, chosen[0].service_level),
            std::tuple("mlx5_1", 1, 0));
  EXPECT_EQ(std::tuple(chosen[1].port->device, chosen[1].service_level, chosen[1].traffic_class),
            std::tuple("mlx5_0", 2, 0));

  for (const Environment& off : {Environment{{"NCCL_IB_DISABLE", "1"}}, Environment{{"NCCL_NET", "Socket"}}}) {
    const RankFacts rank{.settings = off};
    EXPECT_TRUE(choosePorts(host, {&rank}).empty());
  }
}

}  // namespace
}  // namespace ncclprobe::repro::rdma
