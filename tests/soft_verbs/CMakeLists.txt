add_library(soft_verbs SHARED soft-verbs.c faults.c transfers.c)
set_target_properties(soft_verbs PROPERTIES OUTPUT_NAME ibverbs SOVERSION 1
                                            LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/verbs.map)
target_include_directories(soft_verbs SYSTEM PRIVATE ${verbs_INCLUDE_DIR})
target_compile_definitions(soft_verbs PRIVATE _GNU_SOURCE)
target_compile_options(soft_verbs PRIVATE -Wall -Wextra -Wshadow)
# Its threads may outlive a dlclose, so it is never unloaded.
target_link_options(soft_verbs PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/verbs.map LINKER:-z,nodelete)
target_link_libraries(soft_verbs PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
