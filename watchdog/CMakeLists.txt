ncclprobe_find_library(dw elfutils/libdwfl.h)
ncclprobe_find_library(elf)
set(unwinding system::dw system::elf)
if(dw_LIBRARY MATCHES "\\.a$" OR elf_LIBRARY MATCHES "\\.a$")
  # An archive does not name what it needs: the decompressors that elfutils can be built with.
  foreach(codec z lzma bz2 zstd)
    if(NOT TARGET system::${codec})
      ncclprobe_find_library(${codec})
    endif()
    list(APPEND unwinding system::${codec})
  endforeach()
endif()

ncclprobe_library(watchdog ncclprobe_model ${unwinding})
