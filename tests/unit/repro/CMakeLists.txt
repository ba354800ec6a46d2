find_package(rapidcheck REQUIRED)
ncclprobe_unit_tests(repro ncclprobe_repro ncclprobe_collectives model_cluster rapidcheck GTest::gmock)
