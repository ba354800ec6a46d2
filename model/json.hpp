#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "model/json_fwd.hpp"
#include "model/names.hpp"

template <typename T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) { out = value ? json(*value) : json(nullptr); }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional<T>(in.get<T>());
  }
};

namespace ncclprobe {

/// The form that passes between processes. Unlike JSON text, it carries any bytes in a string.
template <typename T>
std::string encode(const T& value) {
  std::string bytes;
  Json::to_msgpack(Json(value), bytes);
  return bytes;
}

template <typename T>
T decode(std::string_view bytes) {
  return Json::from_msgpack(bytes).get<T>();
}

}  // namespace ncclprobe

#define NCCLPROBE_FIELD_TO(field) json[#field] = value.field;
// A missing key keeps its default, so that files from an earlier release still open.
#define NCCLPROBE_FIELD_FROM(field) \
  if (auto found = json.find(#field); found != json.end()) value.field = found->get<decltype(value.field)>();

// For a type whose JSON object is put together from several structs.
#define NCCLPROBE_EACH_FIELD(each, object, ...)                  \
  {                                                              \
    auto& value = object;                                        \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(each, __VA_ARGS__)) \
  }

#define NCCLPROBE_JSON_FIELDS(Type, ...)                                         \
  void to_json(Json& json, const Type& value) {                                  \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NCCLPROBE_FIELD_TO, __VA_ARGS__))   \
  }                                                                              \
  void from_json(const Json& json, Type& value) {                                \
    NLOHMANN_JSON_EXPAND(NLOHMANN_JSON_PASTE(NCCLPROBE_FIELD_FROM, __VA_ARGS__)) \
  }

#define NCCLPROBE_JSON_ENUM(Type)                                     \
  void to_json(Json& json, const Type& value) { json = name(value); } \
  void from_json(const Json& json, Type& value) { value = parseName<Type>(json.get<std::string>()); }
