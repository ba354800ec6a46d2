#include "evidence/secret_words.hpp"

#include <algorithm>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "evidence/fields.hpp"

namespace ncclprobe::evidence {
namespace {

using WordList = std::initializer_list<std::string_view>;

bool isCapital(char letter) { return letter >= 'A' && letter <= 'Z'; }
bool isSmall(char letter) { return letter >= 'a' && letter <= 'z'; }
bool isAmong(std::string_view word, WordList list) { return std::ranges::find(list, word) != list.end(); }

/// Cuts "hf_token", "--api-key" and "AccountKey" into their words, in small letters.
std::vector<std::string> partsOfName(std::string_view name) {
  std::vector<std::string> parts;
  char previous = ' ';
  for (const char letter : name) {
    const bool alphabetic = isCapital(letter) || isSmall(letter);
    if (alphabetic && !isCapital(previous) && (isCapital(letter) || !isSmall(previous))) parts.emplace_back();
    if (alphabetic) parts.back() += static_cast<char>(letter | 0x20);
    previous = letter;
  }
  return parts;
}

/// Counts the small letters that stand together in threes or more, as they do in a function's name.
size_t lettersInWords(std::string_view text) {
  size_t count = 0;
  size_t together = 0;
  for (const char letter : text) {
    together = isSmall(letter) ? together + 1 : 0;
    count += together == 3 ? 3 : together > 3 ? 1 : 0;
  }
  return count;
}

SecretName meaningOfPart(std::string_view part, bool alone, bool last) {
  const auto hasAny = [&](WordList stems) {
    return std::ranges::any_of(stems, [&](std::string_view stem) { return contains(part, stem); });
  };
  if (hasAny({"passw", "passphrase", "authorization", "cookie"})) return SecretName::Phrase;
  if (hasAny({"secret", "credential", "apikey", "accesskey", "privatekey", "webhook"}) || part.ends_with("token"))
    return SecretName::Yes;
  const bool key = part.ends_with("key") && !isAmong(part, {"pkey", "rkey", "lkey", "qkey", "mkey"});
  const bool brief = isAmong(part, {"pass", "pwd", "pw", "passcode", "pat", "sig", "signature", "jwt", "otp", "psk",
                                    "salt", "sas", "dsn", "creds", "session", "sessionid", "keys"});
  if ((key || brief) && last && !alone) return SecretName::Yes;
  const bool auth = isAmong(part, {"auth", "oauth", "authentication"});
  return key || auth || (brief && last) ? SecretName::IfAssigned : SecretName::No;
}

}  // namespace

SecretName secretName(std::string_view word) {
  const std::vector<std::string> parts = partsOfName(word);
  // Python's exceptions have names such as KeyError.
  if (parts.empty() || parts.back() == "error") return SecretName::No;
  SecretName surest = SecretName::No;
  for (const std::string& part : parts)
    surest = std::max(surest, meaningOfPart(part, parts.size() == 1, &part == &parts.back()));
  return surest;
}

bool isAuthScheme(std::string_view word) {
  return word.size() <= 9 &&
         isAmong(lowerCase(word), {"bearer", "basic", "token", "digest", "negotiate", "oauth", "apikey", "key"});
}

bool isKnownToken(std::string_view word) {
  constexpr size_t kLeastBytes = 16;
  const WordList starts{"hf_", "ghp_",  "gho_",     "ghs_",      "ghu_", "ghr_", "github_pat_", "glpat-",
                        "sk-", "xox",   "sk_live_", "rk_live_",  "AKIA", "ASIA", "AIza",        "ya29.",
                        "eyJ", "pypi-", "nvapi-",   "dckr_pat_", "npm_", "hvs.", "wandb_v1_"};
  return word.size() >= kLeastBytes &&
         std::ranges::any_of(starts, [&](std::string_view start) { return word.starts_with(start); });
}

bool looksRandom(std::string_view run) {
  constexpr size_t kLeastBytes = 20;
  constexpr size_t kLeastHexBytes = 32;
  if (run.size() < kLeastBytes || run.starts_with("0x") || run.starts_with("ZN")) return false;
  const auto capitals = static_cast<size_t>(std::ranges::count_if(run, isCapital));
  // A name in camel case or a path changes between kinds of character about once in a word, and random text far more.
  size_t changes = 0;
  for (size_t i = 1; i < run.size(); ++i) {
    const bool digitsBegin = isDigit(run[i]) && isAlphanumeric(run[i - 1]) && !isDigit(run[i - 1]);
    const bool digitsEnd = isDigit(run[i - 1]) && isAlphanumeric(run[i]) && !isDigit(run[i]);
    changes += digitsBegin || digitsEnd || (isCapital(run[i]) && isSmall(run[i - 1])) ? 1 : 0;
  }
  if (capitals > 0 && lettersInWords(run) * 5 >= run.size() * 3) return false;
  if (contains(run, "/")) return capitals * 4 >= run.size() && changes * 5 >= run.size();
  if (capitals == 0 && run.size() < kLeastHexBytes) return changes * 3 >= run.size();
  const auto digits = static_cast<size_t>(std::ranges::count_if(run, isDigit));
  if (run.size() >= kLeastHexBytes && digits * 4 >= run.size() && changes > 2) return true;
  return digits > 0 ? changes * 5 >= run.size() : changes * 5 >= run.size() && capitals * 3 >= run.size();
}

bool isProse(std::string_view word) {
  constexpr size_t kLongestWord = 14;
  constexpr size_t kLongestNumber = 5;
  while (!word.empty() && contains(".,;:)!?", word.substr(word.size() - 1))) word.remove_suffix(1);
  if (word.size() <= kLongestNumber && word.find_first_not_of("-.0123456789") == std::string_view::npos) return true;
  return word.size() <= kLongestWord && std::ranges::all_of(word.substr(isCapital(word.front()) ? 1 : 0), isSmall);
}

}  // namespace ncclprobe::evidence
