ncclprobe_library(evidence ncclprobe_model system::archive system::z)
