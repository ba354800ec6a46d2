add_library(model_cluster STATIC search/model_cluster.cpp search/scenario.cpp)
target_link_libraries(model_cluster PUBLIC ncclprobe_model)

add_executable(search_accuracy search_accuracy.cpp)
target_link_libraries(search_accuracy PRIVATE model_cluster ncclprobe_repro)

add_executable(recorder_call_cost recorder_call_cost.cpp)
target_link_libraries(recorder_call_cost PRIVATE ncclprobe_options ${CMAKE_DL_LIBS})

add_executable(kernel_speed kernel_speed.cpp)
target_link_libraries(kernel_speed PRIVATE ncclprobe_collectives)

add_executable(large_job large_job.cpp)
target_link_libraries(large_job PRIVATE model_cluster ncclprobe_repro ncclprobe_report)
