# CPack reads this once for each kind of package. A .deb depends on the libraries that a tarball carries.
if(CPACK_GENERATOR STREQUAL "TGZ")
  list(GET CPACK_INSTALL_CMAKE_PROJECTS 0 build)
  list(APPEND CPACK_INSTALL_CMAKE_PROJECTS ${build} ncclprobe carried /)
endif()
