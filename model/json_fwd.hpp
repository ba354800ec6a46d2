#pragma once

#include <nlohmann/json_fwd.hpp>

namespace ncclprobe {
using Json = nlohmann::json;
}

// Declares a type's JSON form without the cost of the full JSON header; json.hpp has the matching definitions.
#define NCCLPROBE_JSON(Type)                   \
  void to_json(Json& json, const Type& value); \
  void from_json(const Json& json, Type& value)
