add_executable(scripted_job scripted_job.c)
target_link_libraries(scripted_job PRIVATE simulated_nccl ${CMAKE_DL_LIBS})

add_library(event_driver SHARED event_driver.c)
set_target_properties(event_driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1)

add_library(sabotage MODULE sabotage.c)
target_link_libraries(sabotage PRIVATE Threads::Threads)

add_library(standin_nccl MODULE standin_nccl.c)
set_target_properties(standin_nccl PROPERTIES OUTPUT_NAME nccl SUFFIX .so.2 LIBRARY_OUTPUT_DIRECTORY standin)
target_compile_options(standin_nccl PRIVATE -g -O0)
