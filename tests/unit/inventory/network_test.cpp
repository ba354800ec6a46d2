#include "inventory/network.hpp"

#include <gtest/gtest.h>

#include "base/tcp/tcp.hpp"

namespace ncclprobe::inventory {
namespace {

TEST(Reachability, TellsTheRightHostFromAnotherAndFromAClosedPort) {
  const tcp::GreetingServer server({"127.0.0.1", "not an address"}, "42");
  EXPECT_EQ(server.port(1), 0);
  const std::vector<Endpoint> targets{{"127.0.0.1", server.port(0), 42},
                                      {"127.0.0.1", server.port(0), 4200},
                                      {"127.0.0.1", tcp::freePort("127.0.0.1"), 42},
                                      {"not an address", 1, 42}};
  EXPECT_EQ(reachabilityTest()({.targets = targets}).reached,
            (std::vector{Reach::Reached, Reach::WrongHost, Reach::Refused, Reach::NoRoute}));
}

TEST(Interfaces, TheChoiceFollowsTheVersionOfNccl) {
  const auto chosen = [](const Interface& first, int version) {
    const std::vector<Interface> interfaces{first, {"eth0", "192.0.2.1"}};
    return chooseInterface(interfaces, std::nullopt, std::nullopt, version)->name;
  };
  for (const Interface& first : {Interface{"ib0", "192.0.2.2", 2044, false}, Interface{"virbr0", "192.0.2.3"}}) {
    EXPECT_EQ(chosen(first, 22707), first.name);
    EXPECT_EQ(chosen(first, 22803), "eth0");
    EXPECT_EQ(chosen(first, 0), "eth0");
  }
}

}  // namespace
}  // namespace ncclprobe::inventory
