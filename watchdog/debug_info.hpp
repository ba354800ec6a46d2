#pragma once

#include <string_view>

#include "base/descriptor.hpp"
#include "model/memory_layout.hpp"

namespace ncclprobe::watchdog {

/// Looks the names up in a shared library's own DWARF and symbol table. `base` is the address at which it is mapped.
/// Throws ErrorKind::Library if it has no debug information.
MemoryLayout readLayout(const Descriptor& library, uint64_t base, const LayoutRequest& request);

/// Tells whether the library defines a symbol whose name starts like this.
bool definesSymbol(const Descriptor& library, std::string_view prefix);

}  // namespace ncclprobe::watchdog
