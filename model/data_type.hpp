#pragma once

// Also compiled as CUDA C++17, so it includes nothing.
namespace ncclprobe {

/// Numbered as ncclDataType_t.
enum class DataType { Int8, Uint8, Int32, Uint32, Int64, Uint64, Half, Float, Double, Bfloat16, F8e4m3, F8e5m2 };

/// Numbered as ncclRedOp_t, except Mulsum: a sum that NCCL scales by a factor of each rank's own.
enum class ReduceOp { Sum, Prod, Max, Min, Avg, Mulsum };

constexpr unsigned elementSize(DataType type) {
  switch (type) {
    case DataType::Int64:
    case DataType::Uint64:
    case DataType::Double:
      return 8;
    case DataType::Int32:
    case DataType::Uint32:
    case DataType::Float:
      return 4;
    case DataType::Half:
    case DataType::Bfloat16:
      return 2;
    default:
      return 1;
  }
}

}  // namespace ncclprobe
