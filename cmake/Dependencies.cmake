find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
if(fmt_VERSION VERSION_GREATER_EQUAL 12) # <fmt/core.h> now has fmt::format only on request
  target_compile_definitions(fmt::fmt INTERFACE FMT_DEPRECATED_HEAVY_CORE)
endif()
if(NCCLPROBE_PORTABLE)
  add_library(system::fmt ALIAS fmt::fmt-header-only)
  find_library(Iconv_LIBRARY libiconv.a REQUIRED)
  set(Iconv_IS_BUILT_IN OFF)
else()
  add_library(system::fmt ALIAS fmt::fmt)
endif()
find_package(Iconv REQUIRED)
find_path(utfcpp_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp REQUIRED)
target_include_directories(ncclprobe_options SYSTEM INTERFACE ${utfcpp_INCLUDE_DIR})
find_package(nlohmann_json 3.10 REQUIRED)

# Finds a library, preferring its static archive so that the binary can be copied to a bare GPU node.
function(ncclprobe_find_library name)
  find_library(${name}_LIBRARY NAMES lib${name}.a lib${name}_s.a ${name} NAMES_PER_DIR REQUIRED)
  add_library(system::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(system::${name} PROPERTIES IMPORTED_LOCATION ${${name}_LIBRARY})
  if(ARGN)
    find_path(${name}_INCLUDE_DIR ${ARGN} REQUIRED)
    target_include_directories(system::${name} INTERFACE ${${name}_INCLUDE_DIR})
  endif()
endfunction()

find_path(verbs_INCLUDE_DIR infiniband/verbs.h REQUIRED) # The library itself is loaded at run time.
ncclprobe_find_library(boost_program_options boost/program_options.hpp)
ncclprobe_find_library(nettle nettle/hmac.h)
ncclprobe_find_library(yajl yajl/yajl_parse.h) # It parses JSON piece by piece, as nlohmann_json cannot.
