ncclprobe_unit_tests(inventory ncclprobe_inventory)

# A stand-in NVML, as an old and as a current driver would have it.
foreach(version 1 3)
  add_library(test_nvml_v${version} MODULE helper/nvml.cpp)
  target_link_libraries(test_nvml_v${version} PRIVATE ncclprobe_options ${CMAKE_DL_LIBS})
  target_compile_definitions(test_nvml_v${version} PRIVATE PROCESS_LIST_VERSION=${version})
  add_dependencies(inventory_tests test_nvml_v${version})
  target_compile_definitions(inventory_tests PRIVATE TEST_NVML_V${version}="$<TARGET_FILE:test_nvml_v${version}>")
endforeach()
