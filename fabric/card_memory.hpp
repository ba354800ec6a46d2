#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace ncclprobe::fabric {

using CardMemory = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

/// Gives zeroed pages, on this NUMA node if the system allows. From the far socket, a sound card can seem slow.
CardMemory allocateNear(int numaNode, size_t bytes);

}  // namespace ncclprobe::fabric
