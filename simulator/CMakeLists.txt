file(GLOB cluster CONFIGURE_DEPENDS cluster/*.cpp)
file(GLOB device CONFIGURE_DEPENDS *.cpp device/*.cpp)
add_library(ncclprobe_simulator STATIC ${cluster} ${device})
target_link_libraries(ncclprobe_simulator PUBLIC ncclprobe_collectives ncclprobe_inventory)

# The stand-in NCCL compiles its own copy of all that it uses, so that it needs no shared fmt.
file(GLOB nccl CONFIGURE_DEPENDS nccl/*.cpp)
add_library(simulated_nccl SHARED ../base/environment.cpp ../base/text.cpp ../model/network.cpp ../model/wording.cpp ${cluster} ${nccl})
target_link_libraries(simulated_nccl PRIVATE ncclprobe_options fmt::fmt-header-only Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(simulated_nccl INTERFACE nccl)
target_include_directories(simulated_nccl SYSTEM PUBLIC ${boost_program_options_INCLUDE_DIR})
# Its threads outlive dlclose, so it must not be unloaded.
target_link_options(simulated_nccl PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/nccl/exports.map
                    LINKER:-z,nodelete LINKER:--no-undefined)
set_target_properties(simulated_nccl PROPERTIES OUTPUT_NAME nccl SUFFIX .so.2)

# Each is one unit, because header-only fmt and Asio are slow to compile.
set_target_properties(ncclprobe_simulator simulated_nccl PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
