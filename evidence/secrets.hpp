#pragma once

#include <string>
#include <string_view>

namespace ncclprobe::evidence {

/// Gives one line from the byte `from` on, without colours and without what looks like a secret: the value of a name
/// such as TOKEN, a command's password, the private parts of a URL, a private key, and any word that looks random.
/// What stands before `from` is read too, because it may announce a secret.
std::string maskSecrets(std::string_view text, size_t from = 0);

/// Masks the secrets in each line of a log, and private keys that span lines.
std::string maskSecretLines(std::string_view text);

}  // namespace ncclprobe::evidence
