#include "watchdog/unwinder.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <set>

#include "watchdog/process_memory.hpp"
#include "watchdog/procfs.hpp"

namespace ncclprobe::watchdog {

/// What libdw's callbacks share while they unwind one stack.
struct Unwinder::Walk {
  int pid = 0;
  const StackCopy* copy = nullptr;
  std::optional<uint64_t> frame_pointer;
  std::map<uint64_t, uint64_t> places;  ///< Where each value was last read from.
  Backtrace frames;
};

namespace {

using Walk = Unwinder::Walk;

constexpr size_t kMostFrames = 64;
constexpr size_t kLongestName = 300;
#if defined(__x86_64__)
constexpr int kFramePointer = 6;
constexpr int kStackPointer = 7;
#else
constexpr int kFramePointer = 29;
constexpr int kStackPointer = 31;
#endif

std::optional<uint64_t> wordAt(const StackCopy& copy, uint64_t address) {
  uint64_t word = 0;
  if (address < copy.sp || copy.bytes.size() < sizeof word || address - copy.sp > copy.bytes.size() - sizeof word)
    return std::nullopt;
  std::memcpy(&word, &copy.bytes[address - copy.sp], sizeof word);
  return word;
}

/// libdw's own search would miss the files of a container.
int findMappedFile(Dwfl_Module* module, void** user, const char* name, Dwarf_Addr base, char** path, Elf** elf) {
  const int pid = static_cast<const Walk*>(*user)->pid;
  if (const Descriptor file = name[0] == '/' ? openMappedFile(pid, name) : Descriptor()) return dup(file.get());
  return dwfl_linux_proc_find_elf(module, user, name, base, path, elf);
}

/// libdw's own search for debug files may ask a debuginfod server. Symbol tables are enough.
int findNoDebugFile(Dwfl_Module* /*module*/, void** /*user*/, const char* /*name*/, Dwarf_Addr /*base*/,
                    const char* /*file*/, const char* /*link*/, GElf_Word /*crc*/, char** /*found*/) {
  return -1;
}

constexpr Dwfl_Callbacks kFileCallbacks{.find_elf = findMappedFile, .find_debuginfo = findNoDebugFile};

constexpr Dwfl_Thread_Callbacks kThreadCallbacks{
    .next_thread = [](Dwfl*, void*, void**) -> pid_t { return 0; },
    .get_thread =
        [](Dwfl*, pid_t, void* walk, void** threadArgument) {
          *threadArgument = walk;
          return true;
        },
    .memory_read =
        [](Dwfl*, Dwarf_Addr address, Dwarf_Word* result, void* argument) {
          Walk& walk = *static_cast<Walk*>(argument);
          const std::optional<uint64_t> word = wordAt(*walk.copy, address);
          if (word) walk.places[*result = *word] = address;
          return word.has_value();
        },
    .set_initial_registers =
        [](Dwfl_Thread* thread, void* argument) {
          const Walk& walk = *static_cast<Walk*>(argument);
          const std::vector<uint64_t>& all = walk.copy->registers;
          dwfl_thread_state_register_pc(thread, walk.copy->pc);
          if (!all.empty()) dwfl_thread_state_registers(thread, 0, static_cast<unsigned>(all.size()), all.data());
          if (walk.frame_pointer) dwfl_thread_state_registers(thread, kFramePointer, 1, &*walk.frame_pointer);
          return dwfl_thread_state_registers(thread, kStackPointer, 1, &walk.copy->sp);
        }};

int collectFrame(Dwfl_Frame* frame, void* argument) {
  Walk& walk = *static_cast<Walk*>(argument);
  Dwarf_Addr address = 0;
  const uint64_t slot = dwfl_frame_pc(frame, &address, nullptr) && !walk.frames.empty() ? walk.places[address] : 0;
  bool interrupted = false;
  if (!dwfl_frame_pc(frame, &address, &interrupted)) return DWARF_CB_ABORT;
  walk.frames.push_back({interrupted ? address : address - 1, slot});  // A return address lies just past its call.
  return walk.frames.size() < kMostFrames ? DWARF_CB_OK : DWARF_CB_ABORT;
}

void check(int result, const std::string& action) {
  if (result > 0) throw systemError(action, result);
  if (result < 0) throw Error(ErrorKind::System, action + ": " + dwfl_errmsg(-1));
}

/// One row of the unwind table: from `start` on, the frame's base is this register plus this offset.
struct UnwindRow {
  uint64_t start = 0;
  uint64_t base_register = 0;
  uint64_t offset = 0;
  bool outermost = false;  ///< It has no return address.
};

std::optional<UnwindRow> unwindRowAt(Dwfl* session, uint64_t address) {
  Dwfl_Module* module = dwfl_addrmodule(session, address);
  Dwarf_Addr bias = 0;
  Dwarf_CFI* table = module == nullptr ? nullptr : dwfl_module_eh_cfi(module, &bias);
  Dwarf_Frame* found = nullptr;
  if (table == nullptr || dwarf_cfi_addrframe(table, address - bias, &found) != 0) return std::nullopt;
  const std::unique_ptr<Dwarf_Frame, void (*)(void*)> row(found, std::free);
  Dwarf_Addr start = 0;
  Dwarf_Op* rule = nullptr;
  size_t length = 0;
  std::array<Dwarf_Op, 3> room{};
  const int returnAddress = dwarf_frame_info(row.get(), &start, nullptr, nullptr);
  const bool outermost = dwarf_frame_register(row.get(), returnAddress, room.data(), &rule, &length) == 0 &&
                         length == 0 && rule != nullptr;
  if (dwarf_frame_cfa(row.get(), &rule, &length) != 0 || length != 1 || rule->atom != DW_OP_bregx) return std::nullopt;
  return UnwindRow{start + bias, rule->number, rule->number2, outermost};
}

/// Gives the room for local variables that the prologue of an x86-64 function with a frame pointer takes, or less.
uint64_t localsBefore(Dwfl* session, int pid, uint64_t address) {
  constexpr size_t kPrologueBytes = 64;
  uint64_t start = address;
  // Only in the prologue, after the frame pointer is pushed, is the base 16 bytes above the stack pointer.
  for (auto row = unwindRowAt(session, address); row && (row->base_register != kStackPointer || row->offset != 16);
       row = unwindRowAt(session, start - 1)) {
    if (row->start > start || (row->start == start && start != address)) return 0;
    start = row->start;
  }
  const std::string code = ProcessMemory(pid).read(start, std::min<size_t>(address - start, kPrologueBytes));
  const size_t small = code.find("\x48\x83\xec");  // sub $imm8, %rsp
  const size_t large = code.find("\x48\x81\xec");  // sub $imm32, %rsp
  uint32_t size = 0;
  if (small != large) code.copy(reinterpret_cast<char*>(&size), small < large ? 1 : 4, std::min(small, large) + 3);
  return size;
}

/// The kernel does not tell the frame pointer of a thread that was not stopped. If the last frame needs it, it lies
/// below one of the return addresses above that frame's variables. Some of those are stale.
std::vector<uint64_t> possibleFramePointers(Dwfl* session, int pid, const StackCopy& copy, const Frame& last) {
  constexpr size_t kMostPlaces = 12;
  const std::optional<UnwindRow> row = unwindRowAt(session, last.address);
  if (kFramePointer != 6 || !row || row->base_register != kFramePointer) return {};
  const uint64_t lowest = (last.slot == 0 ? copy.sp : last.slot + 8) + localsBefore(session, pid, last.address);
  std::vector<uint64_t> places;
  for (uint64_t place = (lowest + 15) / 16 * 16; const auto value = wordAt(copy, place + 8); place += 16) {
    if (unwindRowAt(session, *value - 1)) places.push_back(place);
    if (places.size() == kMostPlaces) break;
  }
  return places;
}

std::string demangled(const char* symbol) {
  std::string plain(symbol, std::strcspn(symbol, "@"));  // This drops the symbol version.
  if (!plain.starts_with("_Z")) return plain;
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(plain.c_str(), nullptr, nullptr, nullptr),
                                                    std::free);
  return name ? name.get() : plain;
}

/// libdw would search the whole symbol table for each address, and PyTorch's has a million entries.
void nameAddresses(Dwfl_Module* module, const std::set<uint64_t>& addresses, std::map<uint64_t, std::string>& names) {
  Dwarf_Addr start = 0;
  const std::string path = dwfl_module_info(module, nullptr, &start, nullptr, nullptr, nullptr, nullptr, nullptr);
  const std::string library = path.substr(path.rfind('/') + 1);
  for (const uint64_t address : addresses) names[address] = fmt::format("{}+{:#x}", library, address - start);
  std::map<uint64_t, const char*> symbols;
  for (int index = 1, count = dwfl_module_getsymtab(module); index < count; ++index) {
    GElf_Sym symbol{};
    GElf_Addr first = 0;
    const char* name = dwfl_module_getsym_info(module, index, &symbol, &first, nullptr, nullptr, nullptr);
    if (name == nullptr || GELF_ST_TYPE(symbol.st_info) != STT_FUNC) continue;
    for (auto at = addresses.lower_bound(first); at != addresses.end() && *at - first < symbol.st_size; ++at) {
      const char*& best = symbols[*at];  // Of several names, the shortest is mostly the public one.
      if (best == nullptr || std::strlen(name) < std::strlen(best)) best = name;
    }
  }
  for (const auto& [address, symbol] : symbols)
    names[address] = fmt::format("{} ({})", demangled(symbol).substr(0, kLongestName), library);
}

}  // namespace

Unwinder::Unwinder(int pid) : walk_(std::make_unique<Walk>()), session_(dwfl_begin(&kFileCallbacks), dwfl_end) {
  walk_->pid = pid;
  check(session_ ? 0 : -1, "cannot start libdw");
  check(dwfl_linux_proc_report(session_.get(), pid), "cannot read the process's mappings, as ptrace would");
  check(dwfl_report_end(session_.get(), nullptr, nullptr), "cannot read the process's mappings");
  const auto giveWalk = [](Dwfl_Module*, void** user, const char*, Dwarf_Addr, void* walk) -> int {
    *user = walk;
    return DWARF_CB_OK;
  };
  dwfl_getmodules(session_.get(), giveWalk, walk_.get(), 0);
  check(dwfl_attach_state(session_.get(), nullptr, pid, &kThreadCallbacks, walk_.get()) ? 0 : -1,
        "cannot read the process");
}

Unwinder::~Unwinder() = default;

Backtrace Unwinder::walk(const StackCopy& copy, std::optional<uint64_t> framePointer) {
  *walk_ = {walk_->pid, &copy, framePointer};
  dwfl_getthread_frames(session_.get(), walk_->pid, collectFrame, walk_.get());  // Whole stacks often end in an error.
  return std::move(walk_->frames);
}

bool Unwinder::isWhole(const Backtrace& trace) {
  return trace.size() == kMostFrames ||
         (!trace.empty() && unwindRowAt(session_.get(), trace.back().address).value_or(UnwindRow{}).outermost);
}

Backtrace Unwinder::unwind(const StackCopy& copy) {
  Backtrace frames = walk(copy, std::nullopt);
  if (frames.empty() || !copy.registers.empty()) return frames;
  // The first guess that leads furthest up the stack is taken, as far as it leads to code.
  for (const uint64_t place : possibleFramePointers(session_.get(), walk_->pid, copy, frames.back())) {
    Backtrace guess = walk(copy, place);
    while (!guess.empty() && !unwindRowAt(session_.get(), guess.back().address)) guess.pop_back();
    if (guess.empty() || guess.back().slot <= frames.back().slot) continue;
    frames = std::move(guess);
    if (isWhole(frames)) break;
  }
  return frames;
}

std::vector<std::vector<std::string>> Unwinder::describe(const std::vector<Backtrace>& traces) {
  std::map<Dwfl_Module*, std::set<uint64_t>> unnamed;
  for (const Backtrace& trace : traces) {
    for (const Frame& frame : trace) {
      if (names_.try_emplace(frame.address, fmt::format("{:#x}", frame.address)).second)
        unnamed[dwfl_addrmodule(session_.get(), frame.address)].insert(frame.address);
    }
  }
  unnamed.erase(nullptr);
  for (const auto& [module, addresses] : unnamed) nameAddresses(module, addresses, names_);
  std::vector<std::vector<std::string>> described;
  for (const Backtrace& trace : traces) {
    described.emplace_back();
    for (const Frame& frame : trace) described.back().push_back(names_.at(frame.address));
  }
  return described;
}

}  // namespace ncclprobe::watchdog
