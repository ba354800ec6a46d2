if(NOT TARGET system::z)
  ncclprobe_find_library(z)
endif()
ncclprobe_library(evidence ncclprobe_model system::z)
