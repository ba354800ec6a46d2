#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/error.hpp"

namespace ncclprobe {

/// The key of a stage, as --stages and report.json spell it. A new stage declares its own constant.
class Stage {
 public:
  constexpr Stage() = default;
  /// Throws ErrorKind::Input unless the key is a short word of lower-case letters, digits and dashes.
  constexpr explicit Stage(std::string_view key) {
    if (key.size() >= key_.size() || key.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") != key.npos)
      throw Error(ErrorKind::Input, "'" + std::string(key) + "' is not the key of a stage");
    key.copy(key_.data(), key.size());
  }

  static const Stage Preflight, P2p, Fabric, Init, Collective;
  static const Stage Command;  ///< It stands for the user's own command under `bisect`, which has no stages.

  [[nodiscard]] std::string key() const { return key_.data(); }
  bool operator==(const Stage&) const = default;

 private:
  std::array<char, 16> key_{};
};

inline constexpr Stage Stage::Preflight{"preflight"};
inline constexpr Stage Stage::P2p{"p2p"};
inline constexpr Stage Stage::Fabric{"fabric"};
inline constexpr Stage Stage::Init{"init"};
inline constexpr Stage Stage::Collective{"collective"};
inline constexpr Stage Stage::Command{"command"};

inline std::string name(Stage stage) { return stage.key(); }

/// Whether the stage's workers call NCCL. The incidents of such a stage belong to a trial.
inline bool usesNccl(Stage stage) { return stage == Stage::Init || stage == Stage::Collective; }

}  // namespace ncclprobe
