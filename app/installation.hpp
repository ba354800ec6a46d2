#pragma once

#include <filesystem>
#include <string>

// Where this program and its libraries are.
namespace ncclprobe::app {

std::filesystem::path ownExecutable();

/// A library of ours, such as "simulator/libnccl.so.2", in the build tree or an installation. Throws
/// ErrorKind::Library.
std::filesystem::path ownLibrary(const std::string& relativePath);

}  // namespace ncclprobe::app
