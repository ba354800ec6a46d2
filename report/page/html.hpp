#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>

#include "report/layout.hpp"

namespace ncclprobe::report {

/// Markup. It can be made only from a literal in the source and from values that are escaped on their way in, so text
/// from outside cannot become markup. Attributes that take such text must be quoted.
class Html {
 public:
  Html() = default;

  /// Each argument is a number, other markup, or text to escape.
  template <typename... Arguments>
  explicit Html(fmt::format_string<std::conditional_t<std::is_arithmetic_v<Arguments>, Arguments, std::string>...> form,
                const Arguments&... arguments)
      : markup_(fmt::format(form, safe(arguments)...)) {}

  /// Markup that takes no values, such as a style sheet.
  struct Literal {
    consteval explicit Literal(const char* markup) : text(markup) {}
    const char* text;
  };
  explicit Html(Literal literal) : markup_(literal.text) {}

  template <typename... Arguments>
  void add(fmt::format_string<std::conditional_t<std::is_arithmetic_v<Arguments>, Arguments, std::string>...> form,
           const Arguments&... arguments) {
    markup_ += fmt::format(form, safe(arguments)...);
  }

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }

  [[nodiscard]] bool empty() const { return markup_.empty(); }
  [[nodiscard]] const std::string& markup() const { return markup_; }

 private:
  template <typename Number>
  requires(std::is_arithmetic_v<Number> && sizeof(Number) > 1)  // A char counts as text.
      static Number safe(Number number) {
    return number;
  }
  static std::string safe(const Html& html) { return html.markup_; }
  static std::string safe(std::string_view text) {
    std::string escaped;
    for (char letter : printableLines(text)) {
      const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
      escaped += special ? fmt::format("&#{};", static_cast<int>(letter)) : std::string{letter};
    }
    return escaped;
  }

  std::string markup_;
};

/// Gives a small paragraph that says how to read a figure, or why there is none.
inline Html note(std::string_view text) { return Html("<p class='note'>{}</p>", text); }

/// Gives one row of a table of labels and values, or nothing if the value is empty.
inline Html labelled(std::string_view label, const Html& value) {
  return value.empty() ? Html() : Html("<tr><th scope='row'>{}</th><td>{}</td></tr>", label, value);
}
inline Html labelled(std::string_view label, std::string_view text) { return labelled(label, Html("{}", text)); }

/// Gives a drawing that shrinks to fit the page.
inline Html drawing(double width, double height, std::string_view title, const Html& shapes) {
  return Html("<svg role='img' aria-label='{}' width='{:.0f}' viewBox='0 0 {:.0f} {:.0f}'>{}</svg>", title, width,
              width, height, shapes);
}

/// Gives a drawing whose text would get too small on a narrow screen. There it can be scrolled.
inline Html wideDrawing(double width, double height, std::string_view title, const Html& shapes) {
  return Html("<div class='scroll'><div style='min-width:{:.0f}px'>{}</div></div>", std::min(0.8 * width, 900.0),
              drawing(width, height, title, shapes));
}

}  // namespace ncclprobe::report
