add_executable(scripted_job scripted_job.c)
target_link_libraries(scripted_job PRIVATE simulated_nccl)

add_library(event_driver SHARED event_driver.c)
set_target_properties(event_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)

add_library(sabotage MODULE sabotage.c)
target_link_libraries(sabotage PRIVATE Threads::Threads)
