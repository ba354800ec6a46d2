file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(ncclprobe ${sources})
set_target_properties(ncclprobe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(ncclprobe PRIVATE ncclprobe_repro ncclprobe_collectives ncclprobe_inventory ncclprobe_report
                                        ncclprobe_fabric ncclprobe_simulator system::boost_program_options)
add_dependencies(ncclprobe simulated_nccl recorder)
ncclprobe_compile_by_folder(ncclprobe)
