ncclprobe_library(report ncclprobe_model system::archive)
