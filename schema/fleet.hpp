#pragma once

#include <string>

#include "schema/fields.hpp"

namespace ncclprobe {

/// The output of `fleet --json`.
std::string jsonText(const Fleet& fleet);

/// These bind a key of report.json to Report::host_table. A report without a table lacks the key.
void writeHostTable(Json& object, const Field& field);
void readHostTable(const Json& value, const Field& field);

}  // namespace ncclprobe
