add_library(model_cluster STATIC search/model_cluster.cpp search/scenario.cpp)
target_link_libraries(model_cluster PUBLIC ncclprobe_model)

add_executable(search_accuracy search_accuracy.cpp)
target_link_libraries(search_accuracy PRIVATE model_cluster ncclprobe_repro)

add_executable(recorder_call_cost recorder_call_cost.cpp)
target_link_libraries(recorder_call_cost PRIVATE ncclprobe_options ${CMAKE_DL_LIBS})
