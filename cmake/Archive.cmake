# system::archive is libarchive, of which only tar and gzip are used. It is linked statically where the linker can drop
# the other formats and the libraries that they need; otherwise it is shared.
include(CheckCSourceCompiles)
include(CMakePushCheckState)

if(NOT TARGET system::z)
  ncclprobe_find_library(z)
endif()
find_path(archive_INCLUDE_DIR archive.h REQUIRED)
find_library(archive_STATIC_LIBRARY libarchive.a)
set(archive_libraries ${archive_STATIC_LIBRARY} ${z_LIBRARY} -Wl,--gc-sections)
if(archive_STATIC_LIBRARY)
  cmake_push_check_state(RESET)
  set(CMAKE_REQUIRED_INCLUDES ${archive_INCLUDE_DIR})
  set(CMAKE_REQUIRED_LIBRARIES ${archive_libraries})
  check_c_source_compiles([[
    #include <archive.h>
    int main(void) {
      struct archive* out = archive_write_new();
      return archive_write_set_format_pax_restricted(out) + archive_write_add_filter_gzip(out) +
             archive_read_support_format_tar(archive_read_new());
    }]] NCCLPROBE_STATIC_ARCHIVE)
  cmake_pop_check_state()
endif()
if(NOT NCCLPROBE_STATIC_ARCHIVE)
  find_library(archive_SHARED_LIBRARY archive REQUIRED)
  set(archive_libraries ${archive_SHARED_LIBRARY})
endif()

add_library(system::archive INTERFACE IMPORTED GLOBAL)
target_include_directories(system::archive INTERFACE ${archive_INCLUDE_DIR})
target_link_libraries(system::archive INTERFACE ${archive_libraries})
