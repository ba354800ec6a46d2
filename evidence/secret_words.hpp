#pragma once

#include <string_view>

// What one word says about secrets.
namespace ncclprobe::evidence {

/// How surely a name stands for a secret.
enum class SecretName {
  No,
  IfAssigned,  ///< It is a common word too, such as "key", so it counts only before "=" or ":".
  Yes,
  Phrase,  ///< Its value may hold blanks, as a password or a header does.
};

SecretName secretName(std::string_view word);
/// Whether it is the "Bearer" of "Bearer TOKEN", or its like.
bool isAuthScheme(std::string_view word);
/// Whether it starts as the tokens of a well-known service do.
bool isKnownToken(std::string_view word);
/// Whether this run of base64's characters is too long and too mixed to be a name or a number.
bool looksRandom(std::string_view run);
/// Whether it is a number, or a word as prose has them.
bool isProse(std::string_view word);

}  // namespace ncclprobe::evidence
