# Never built: it tells clang-tidy how to read these files. program/ builds them.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(fuzz_lint OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(fuzz_lint PRIVATE ncclprobe_knowledge ncclprobe_schema)

find_program(NCCLPROBE_CLANG clang++)
ncclprobe_check_sanitizer(NCCLPROBE_HAS_LIBFUZZER [[
  #include <archive.h>
  #include <fmt/core.h>
  #include <nlohmann/json_fwd.hpp>
  #include <span>
  extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) { return std::span(data, size).size() > 99; }
  ]] ${NCCLPROBE_CLANG} -std=c++20 -fsanitize=fuzzer,address,undefined)
if(NOT NCCLPROBE_HAS_LIBFUZZER OR DEFINED ENV{CONDA_BUILD_SYSROOT})
  ncclprobe_skip_sanitizer(fuzz "PARSERS NOT FUZZED: that needs clang++, its libFuzzer and the system's libraries")
  return()
endif()

# A test builds the fuzzer, so that only those who run it wait for it.
set(program ${CMAKE_CURRENT_BINARY_DIR}/program)
add_test(NAME fuzz.configure
         COMMAND ${CMAKE_COMMAND} -S ${CMAKE_CURRENT_SOURCE_DIR}/program -B ${program} -G ${CMAKE_GENERATOR}
                 -DCMAKE_CXX_COMPILER=${NCCLPROBE_CLANG})
add_test(NAME fuzz.build COMMAND nice ${CMAKE_COMMAND} --build ${program} --parallel 1)
set_tests_properties(fuzz.configure PROPERTIES LABELS fuzz FIXTURES_SETUP fuzzer_project)
set_tests_properties(fuzz.build PROPERTIES LABELS fuzz TIMEOUT 1800 FIXTURES_REQUIRED fuzzer_project
                                           FIXTURES_SETUP fuzzer)

# The runs are counted, not timed, so that a slow machine tries as many inputs.
function(ncclprobe_fuzz target runs)
  add_test(NAME fuzz.${target}
           COMMAND ${fixed_addresses} ${Python3_EXECUTABLE} -m fuzz.run ${program}/fuzzer ${target}
                   -seed=1 -runs=${runs}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/tests)
  set_tests_properties(fuzz.${target} PROPERTIES LABELS fuzz TIMEOUT 300 FIXTURES_REQUIRED fuzzer)
endfunction()

ncclprobe_fuzz(logs 300)
ncclprobe_fuzz(worker_log 300)
ncclprobe_fuzz(numbers 5000)
ncclprobe_fuzz(spec 5000)
ncclprobe_fuzz(pickle 500)
ncclprobe_fuzz(dump_json 300)
ncclprobe_fuzz(recording 300)
ncclprobe_fuzz(nccl_memory 600)
ncclprobe_fuzz(ras_answer 300)
ncclprobe_fuzz(script 3000)
ncclprobe_fuzz(report 600)
ncclprobe_fuzz(archive 500)
ncclprobe_fuzz(frames 5000)
ncclprobe_fuzz(messages 3000)
