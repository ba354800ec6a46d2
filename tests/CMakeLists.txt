find_package(GTest REQUIRED)

# One program for each folder's unit tests.
function(ncclprobe_unit_tests name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_tests ${sources})
  target_link_libraries(${name}_tests PRIVATE GTest::gtest_main ${ARGN})
  target_compile_options(${name}_tests PRIVATE -O0) # they build in half the time
  ncclprobe_compile_by_folder(${name}_tests)
  target_compile_definitions(${name}_tests PRIVATE NCCLPROBE_TEST_DATA="${PROJECT_SOURCE_DIR}/tests/data")
  add_test(NAME unit.${name} COMMAND ${name}_tests)
  set_tests_properties(unit.${name} PROPERTIES LABELS unit TIMEOUT 300)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS unit/*/CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()

add_subdirectory(programs)
add_subdirectory(gpu)
add_subdirectory(soft_verbs)

find_package(Python3 REQUIRED COMPONENTS Interpreter)

include(${PROJECT_SOURCE_DIR}/cmake/Sanitizers.cmake)
add_subdirectory(fuzz)
add_subdirectory(tsan)

file(GLOB modules CONFIGURE_DEPENDS e2e/test_*.py)
foreach(module ${modules})
  get_filename_component(stem ${module} NAME_WE)
  string(REPLACE test_ e2e. test ${stem})
  add_test(NAME ${test} COMMAND Python3::Interpreter -m unittest -v e2e.${stem}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(${test} PROPERTIES LABELS e2e TIMEOUT 900 ENVIRONMENT NCCLPROBE_BUILD=${PROJECT_BINARY_DIR})
endforeach()

# e2e.wheel compiles the program again on all cores, which would starve the tests that wait out deadlines. So it runs
# alone, and wheel.build does most of that work beforehand, in the time that those tests leave. If the build cannot be
# done, e2e.wheel says why.
add_test(NAME wheel.build COMMAND nice ${PROJECT_SOURCE_DIR}/scripts/package --quick ${CMAKE_CURRENT_BINARY_DIR}/wheel)
set_tests_properties(wheel.build PROPERTIES LABELS e2e TIMEOUT 1800 SKIP_RETURN_CODE 3 COST 1000
                                            ENVIRONMENT "NCCLPROBE_SETUP=conda;CMAKE_BUILD_PARALLEL_LEVEL=1")
set_tests_properties(e2e.wheel PROPERTIES RUN_SERIAL ON DEPENDS wheel.build)
