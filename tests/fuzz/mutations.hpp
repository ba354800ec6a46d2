#pragma once

#include <random>
#include <string>

// Changes that keep an input well-formed, so that it reaches the code behind its parser. No input is empty.
namespace ncclprobe::fuzz {

using Random = std::mt19937;
using Mutation = void (*)(std::string& input, Random& random);

/// Puts an extreme number in place of one that is written out.
void mutateNumber(std::string& input, Random& random);
/// The same for a binary one; or adds an opcode.
void mutatePickle(std::string& input, Random& random);
/// A number; or drops or repeats a line, or adds a phrase that the scanner knows.
void mutateLines(std::string& input, Random& random);
/// A number; or changes, empties or repeats a value, or hides a key.
void mutateJson(std::string& input, Random& random);
/// The notes' JSON, or a word of a record.
void mutateRecording(std::string& input, Random& random);

}  // namespace ncclprobe::fuzz
