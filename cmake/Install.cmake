# The layout under the prefix is fixed, because the program and the scripts find each other by relative paths.
set(private_libraries lib/ncclprobe)
set(slurm_scripts share/ncclprobe/slurm)

install(TARGETS ncclprobe RUNTIME DESTINATION bin)
install(TARGETS simulated_nccl LIBRARY DESTINATION ${private_libraries}/simulator)
install(TARGETS recorder LIBRARY DESTINATION ${private_libraries}/recorder)
install(DIRECTORY scripts/slurm/ DESTINATION ${slurm_scripts} USE_SOURCE_PERMISSIONS)
install(DIRECTORY packaging/kubernetes packaging/prometheus DESTINATION share/ncclprobe)
install(FILES packaging/ncclprobe.bash DESTINATION share/bash-completion/completions RENAME ncclprobe)
install(DIRECTORY docs DESTINATION share/doc/ncclprobe)
install(FILES README.md LICENSE DESTINATION share/doc/ncclprobe OPTIONAL)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/packaging)
file(CREATE_LINK ../${slurm_scripts}/ncclprobe-guard ${PROJECT_BINARY_DIR}/packaging/ncclprobe-guard SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/packaging/ncclprobe-guard DESTINATION bin)

# Made at each install, so that it cannot be older than the program.
set(man_page ${PROJECT_BINARY_DIR}/packaging/ncclprobe.1.gz)
install(CODE "
  file(REMOVE [[${man_page}]])
  execute_process(COMMAND [[${PROJECT_SOURCE_DIR}/packaging/man-page]] [[$<TARGET_FILE:ncclprobe>]]
                          [[${PROJECT_SOURCE_DIR}/scripts/slurm/ncclprobe-guard]]
                  COMMAND gzip -9n OUTPUT_FILE [[${man_page}]] COMMAND_ERROR_IS_FATAL ANY)")
install(FILES ${man_page} DESTINATION share/man/man1)

if(NCCLPROBE_PORTABLE)
  find_program(NCCLPROBE_PATCHELF patchelf REQUIRED)
  # conda-forge's compiler puts its own folder on the search path of all that it links.
  install(CODE "
    foreach(file bin/ncclprobe ${private_libraries}/simulator/$<TARGET_FILE_NAME:simulated_nccl>
                 ${private_libraries}/recorder/$<TARGET_FILE_NAME:recorder>)
      set(file \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/\${file}\")
      execute_process(COMMAND [[${NCCLPROBE_PATCHELF}]] --remove-rpath \${file} COMMAND_ERROR_IS_FATAL ANY)
      execute_process(COMMAND [[${PROJECT_SOURCE_DIR}/packaging/check-portable]] \${file} COMMAND_ERROR_IS_FATAL ANY)
    endforeach()")
else()
  # An installed program prefers the libraries that a tarball carries, and then looks where the build found them.
  set_target_properties(ncclprobe PROPERTIES INSTALL_RPATH "$ORIGIN/../${private_libraries}"
                                             INSTALL_RPATH_USE_LINK_PATH ON)
  # Otherwise CMake pads the built program's path with empty entries, which the loader takes for the current folder.
  set_target_properties(ncclprobe PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  # With RUNPATH, unlike RPATH, LD_LIBRARY_PATH still chooses the MPI and the NCCL.
  target_link_options(ncclprobe PRIVATE LINKER:--enable-new-dtags)
  install(CODE "set(program [[$<TARGET_FILE:ncclprobe>]])
                set(destination \"\${CMAKE_INSTALL_PREFIX}/${private_libraries}\")
                include([[${PROJECT_SOURCE_DIR}/packaging/CarryLibraries.cmake]])"
          COMPONENT carried EXCLUDE_FROM_ALL)
endif()

set(CPACK_GENERATOR TGZ DEB)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "reproduce an NCCL hang, find its cause and prove a workaround")
set(CPACK_PACKAGE_CONTACT "The ncclprobe project")
set(CPACK_PACKAGE_FILE_NAME ncclprobe-${PROJECT_VERSION}-cuda${CUDAToolkit_VERSION_MAJOR}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/packaging/EachPackage.cmake)
set(CPACK_VERBATIM_VARIABLES ON)
# No CPACK_STRIP_FILES: the stacks in a report need the program's symbols.
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Tests GPUs and NCCL in stages, catches a hang, narrows it down by experiment\nand writes a report for the vendor. Comes with scripts for Slurm.")
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libnccl2, openmpi-bin | mpich, slurm-client, bash-completion")
include(CPack)
