add_library(gpu_faults MODULE gpu-faults.c)
set_target_properties(gpu_faults PROPERTIES PREFIX "" OUTPUT_NAME gpu-faults)
target_include_directories(gpu_faults SYSTEM PRIVATE ${CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES})
target_compile_options(gpu_faults PRIVATE -O1)
target_link_libraries(gpu_faults PRIVATE ${CMAKE_DL_LIBS})

add_library(profiler_v4 MODULE profiler-v4.c)
set_target_properties(profiler_v4 PROPERTIES PREFIX "" OUTPUT_NAME profiler-v4)
target_link_libraries(profiler_v4 PRIVATE ${CMAKE_DL_LIBS})

add_executable(kernels_test kernels_test.cpp)
target_link_libraries(kernels_test PRIVATE ncclprobe_collectives GTest::gtest_main)
target_compile_options(kernels_test PRIVATE -O0)
