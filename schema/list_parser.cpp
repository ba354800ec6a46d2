#include "schema/list_parser.hpp"

#include <fmt/core.h>

#include "base/error.hpp"
#include "schema/json.hpp"

namespace ncclprobe {
namespace {

class ListSplitter final : public nlohmann::json_sax<Json> {
 public:
  ListSplitter(Json& root, const std::map<std::string, ListReader>& readers) : root_(root), readers_(readers) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool start_array(size_t /*size*/) override { return open(Json::array()); }
  bool end_object() override { return end_array(); }

  bool key(string_t& value) override {
    member_ = &(*open_.back())[value];
    if (open_.size() > 1) return true;
    const auto found = readers_.find(value);
    reader_ = found == readers_.end() ? nullptr : &found->second;
    if (reader_ != nullptr) reader_->begin();
    return true;
  }

  bool end_array() override {
    open_.pop_back();
    return offerElement();
  }

  bool parse_error(size_t /*at*/, const std::string& /*token*/, const Json::exception& error) override {
    const auto* syntax = dynamic_cast<const Json::parse_error*>(&error);
    throw Error(ErrorKind::Input,
                syntax != nullptr ? fmt::format("its JSON breaks at byte {}", syntax->byte) : error.what());
  }

 private:
  Json& place() { return open_.empty() ? root_ : open_.back()->is_array() ? open_.back()->emplace_back() : *member_; }

  bool add(Json value) {
    place() = std::move(value);
    return offerElement();
  }

  bool open(Json container) {
    open_.push_back(&(place() = std::move(container)));
    return true;
  }

  /// A value has just ended.
  bool offerElement() {
    if (reader_ == nullptr || open_.size() != 2 || !open_.back()->is_array()) return true;
    auto& list = open_.back()->get_ref<Json::array_t&>();
    if (reader_->take(list.back())) list.pop_back();
    return true;
  }

  Json& root_;
  const std::map<std::string, ListReader>& readers_;
  std::vector<Json*> open_;
  Json* member_ = nullptr;
  const ListReader* reader_ = nullptr;  ///< That of the latest top-level key.
};

}  // namespace

Json parseWithLists(TextPieces text, const std::map<std::string, ListReader>& readers) {
  using Freeing = PieceIterator<TextPieces>;
  Json root;
  ListSplitter splitter(root, readers);
  Json::sax_parse(Freeing::begin(text), Freeing::end(text), &splitter);
  return root;
}

}  // namespace ncclprobe
