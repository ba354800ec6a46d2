option(NCCLPROBE_REQUIRE_SANITIZERS "Fail where a test under a sanitizer would be skipped" OFF)

# Older sanitizers cannot start in the address space that newer kernels randomize. Containers may forbid the remedy.
execute_process(COMMAND setarch -R true RESULT_VARIABLE setarch_status OUTPUT_QUIET ERROR_QUIET)
if(setarch_status EQUAL 0)
  set(fixed_addresses setarch -R)
endif()

# Whether the compiler command in ARGN makes a program of `code` that runs here. Only a yes is remembered.
function(ncclprobe_check_sanitizer result code)
  if(${result})
    return()
  endif()
  set(program ${CMAKE_CURRENT_BINARY_DIR}/sanitizer-check)
  file(WRITE ${program}.cpp "${code}")
  execute_process(COMMAND ${ARGN} ${program}.cpp -o ${program} RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(status EQUAL 0)
    execute_process(COMMAND ${fixed_addresses} ${program} -runs=1 WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
                    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET TIMEOUT 60)
  endif()
  if(status EQUAL 0)
    set(${result} TRUE CACHE INTERNAL "")
  endif()
endfunction()

# A test that ctest lists as skipped.
function(ncclprobe_skip_sanitizer test reason)
  if(NCCLPROBE_REQUIRE_SANITIZERS)
    message(FATAL_ERROR "${reason}")
  endif()
  message(WARNING "${reason}")
  add_test(NAME ${test} COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: ${reason}")
  set_tests_properties(${test} PROPERTIES LABELS ${test} SKIP_REGULAR_EXPRESSION SKIPPED)
endfunction()
