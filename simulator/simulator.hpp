#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/environment.hpp"
#include "collectives/device.hpp"
#include "inventory/machine.hpp"
#include "model/fabric_work.hpp"
#include "model/host.hpp"
#include "model/placement.hpp"

// All that the rest of the program may know of the simulator. The spec stays opaque text outside this folder.
namespace ncclprobe::simulator {

/// Throws ErrorKind::Usage, naming the item at fault. With `ranks`, it also checks that the spec fits the launch.
void checkSpec(const std::string& spec, std::optional<int> ranks);

/// Gives the rank's made-up host under `hosts=N`. Otherwise it gives nothing, and the real host counts.
std::optional<std::string> hostName(const std::string& spec, int rank, int ranks);

/// Gives the variables that a worker needs for the simulated device and the stand-in NCCL.
Settings workerSettings(const std::string& spec, const Placement& placement);

/// Tells a worker whether workerSettings were applied to it.
bool active();
std::unique_ptr<collectives::Device> makeDevice();
FabricTasks makeCards();
/// Under `machine=DIR`, tells the inventory where to read the simulated host: in DIR/HOST if that exists, else in DIR.
std::optional<inventory::Machine> machine();
/// Finds a GPU as CUDA would with that machine's driver, and throws CUDA's error where it would not start.
/// Returns the host that it read.
HostFacts identifyOn(inventory::Machine machine, int localRank, Identity& identity);
/// How many times faster the modelled rates must be for a sound host to be as fast as its hardware is rated for.
double speedFactor(const HostFacts& host);
/// Describes any other simulated host, which has one idle GPU for each of its ranks.
HostFacts inspectHost();

}  // namespace ncclprobe::simulator
