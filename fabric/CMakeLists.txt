ncclprobe_library(fabric ncclprobe_collectives Threads::Threads)
target_include_directories(ncclprobe_fabric SYSTEM PUBLIC ${verbs_INCLUDE_DIR})
