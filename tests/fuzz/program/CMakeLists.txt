# The fuzzer: a project of its own, because libFuzzer needs clang, whatever builds the product.
cmake_minimum_required(VERSION 3.22)
project(ncclprobe_fuzzer LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(root ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
cmake_path(NORMAL_PATH root)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(LibArchive REQUIRED)
find_package(ZLIB REQUIRED)
find_library(yajl yajl REQUIRED)
find_library(nettle nettle REQUIRED)

file(GLOB model CONFIGURE_DEPENDS ${root}/base/*.cpp ${root}/model/*.cpp)
file(GLOB harness CONFIGURE_DEPENDS ${root}/tests/fuzz/*.cpp)
file(GLOB_RECURSE rest CONFIGURE_DEPENDS ${root}/knowledge/*.cpp ${root}/evidence/*.cpp
     ${root}/schema/*.cpp ${root}/diagnosis/*.cpp ${root}/report/*.cpp ${root}/repro/stages/keys.cpp)
add_executable(fuzzer ${model} ${harness} ${rest} ${root}/repro/replay/cut.cpp ${root}/repro/replay/schedule.cpp
                      ${root}/repro/replay/excerpt.cpp ${root}/repro/exclusion.cpp ${root}/simulator/cluster/spec.cpp
                      ${root}/repro/workers/protocol.cpp ${root}/repro/workers/permissions.cpp
                      ${root}/launch/messengers/handshake.cpp ${root}/launch/messengers/roster.cpp)
target_include_directories(fuzzer PRIVATE ${root})
target_link_libraries(fuzzer PRIVATE fmt::fmt nlohmann_json::nlohmann_json LibArchive::LibArchive ZLIB::ZLIB
                                     ${yajl} ${nettle} ${CMAKE_DL_LIBS})

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize=vptr,function -fno-sanitize-recover=all)
target_compile_options(fuzzer PRIVATE ${sanitizers} -w -fsanitize-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/unchecked.txt
                                      -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/unguided.txt)
target_compile_definitions(fuzzer PRIVATE _GLIBCXX_ASSERTIONS FMT_DEPRECATED_HEAVY_CORE)
target_link_options(fuzzer PRIVATE ${sanitizers})
set_source_files_properties(${root}/launch/messengers/handshake.cpp PROPERTIES
                            COMPILE_DEFINITIONS NCCLPROBE_VERSION="fuzz")

# Library templates are most of the build's time, so they are compiled as seldom as can be.
target_precompile_headers(fuzzer PRIVATE <algorithm> <filesystem> <fstream> <functional> <set> <unordered_map>
                          <fmt/format.h> <nlohmann/json.hpp> ${root}/model/report.hpp)
# An upgraded package may bring headers with older dates, which the build tool misses and clang would refuse.
target_compile_options(fuzzer PRIVATE "SHELL:-Xclang -fno-pch-timestamp")
set_target_properties(fuzzer PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${model} PROPERTIES UNITY_GROUP model)
set_source_files_properties(${harness} PROPERTIES UNITY_GROUP harness)
