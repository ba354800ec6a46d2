ncclprobe_library(inventory ncclprobe_model Threads::Threads)
