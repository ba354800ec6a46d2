#include "report/page/html.hpp"

#include "report/layout.hpp"

namespace ncclprobe::report {

std::string Html::safe(std::string_view text) {
  std::string escaped;
  for (char letter : printableLines(text)) {
    if (std::string_view("&<>\"'").find(letter) == std::string_view::npos) {
      escaped += letter;
    } else {
      escaped += fmt::format("&#{};", static_cast<int>(letter));
    }
  }
  return escaped;
}

Html labelled(std::string_view label, const Html& value) {
  return value.empty() ? Html() : Html("<tr><th scope='row'>{}</th><td>{}</td></tr>", label, value);
}

Html labelled(std::string_view label, std::string_view text) { return labelled(label, Html("{}", text)); }

Html drawing(double width, double height, std::string_view title, const Html& shapes) {
  return Html("<svg role='img' aria-label='{}' width='{:.0f}' viewBox='0 0 {:.0f} {:.0f}'>{}</svg>", title, width,
              width, height, shapes);
}

}  // namespace ncclprobe::report
