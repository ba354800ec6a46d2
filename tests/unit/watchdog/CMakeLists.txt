ncclprobe_unit_tests(watchdog ncclprobe_watchdog)

add_executable(watchdog_test_worker helper/worker.cpp)
target_link_libraries(watchdog_test_worker PRIVATE ncclprobe_watchdog)
target_compile_options(watchdog_test_worker PRIVATE -O0) # the tests look for its functions in stacks
add_dependencies(watchdog_tests watchdog_test_worker)
target_compile_definitions(watchdog_tests PRIVATE NCCLPROBE_TEST_WORKER="$<TARGET_FILE:watchdog_test_worker>")
