#include "schema/json_limits.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "schema/json.hpp"

namespace ncclprobe {
namespace {

/// Counts what the parser meets, and builds nothing.
class JsonCounter final : public nlohmann::json_sax<Json> {
 public:
  /// It also counts the elements of the top-level lists that `lengths` names.
  explicit JsonCounter(ListLengths lengths = {}) : lengths_(std::move(lengths)) {}

  [[nodiscard]] const ListLengths& lengths() const { return lengths_; }

  bool null() override { return countValue(depth_); }
  bool boolean(bool /*value*/) override { return null(); }
  bool number_integer(number_integer_t /*value*/) override { return null(); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return null(); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override { return null(); }
  bool string(string_t& /*value*/) override { return null(); }
  bool binary(binary_t& /*value*/) override { return null(); }
  bool key(string_t& value) override {
    if (depth_ > 1) return true;
    const auto list = lengths_.find(value);
    length_ = list == lengths_.end() ? nullptr : &(list->second = 0);
    return true;
  }
  bool start_object(size_t size) override { return start_array(size); }
  bool start_array(size_t /*size*/) override {
    return count(depth_, 32, "levels of nesting") && count(containers_, 1 << 22, "lists and objects") &&
           countValue(depth_ - 1);
  }
  bool end_object() override { return end_array(); }
  bool end_array() override { return depth_-- > 0; }
  /// The caller's own parse reports the error.
  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& /*error*/) override {
    return false;
  }

 private:
  static bool count(int& counter, int most, std::string_view what) {
    if (++counter > most) throw Error(ErrorKind::Input, fmt::format("it has more than {} {}", most, what));
    return true;
  }

  bool countValue(int depth) {
    if (depth == 2 && length_ != nullptr) ++*length_;
    return count(values_, 1 << 25, "values");
  }

  ListLengths lengths_;
  size_t* length_ = nullptr;  ///< That of the latest top-level key.
  int depth_ = 0;
  int values_ = 0;
  int containers_ = 0;
};

}  // namespace

void checkJsonLimits(std::string_view json) {
  JsonCounter counter;
  Json::sax_parse(json, &counter);
}

ListLengths checkJsonLimits(const TextPieces& json, const std::vector<std::string>& lists) {
  using Keeping = PieceIterator<const TextPieces>;
  ListLengths wanted;
  for (const std::string& list : lists) wanted[list] = 0;
  JsonCounter counter(std::move(wanted));
  return Json::sax_parse(Keeping::begin(json), Keeping::end(json), &counter) ? counter.lengths() : ListLengths{};
}

void checkMessageLimits(std::string_view message) {
  JsonCounter counter;
  Json::sax_parse(message, &counter, Json::input_format_t::msgpack);
}

}  // namespace ncclprobe
