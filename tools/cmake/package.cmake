# What `cmake --install` installs, and `cpack` packs: the program, the SDK and the examples.
include(CMakePackageConfigHelpers)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/troupe)
write_basic_package_version_file(troupeConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

install(TARGETS troupe)
install(TARGETS troupe_sdk EXPORT troupeTargets)
install(EXPORT troupeTargets NAMESPACE troupe:: DESTINATION ${config_folder})
install(FILES tools/cmake/add_plugin.cmake tools/cmake/troupeConfig.cmake
              ${PROJECT_BINARY_DIR}/troupeConfigVersion.cmake DESTINATION ${config_folder})
install(DIRECTORY actors/sdk/troupe TYPE INCLUDE)
install(FILES ${PROJECT_BINARY_DIR}/generated/messages/sdk.pb.h
        DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/troupe/messages)
install(DIRECTORY apps/deploy apps/examples apps/python DESTINATION ${CMAKE_INSTALL_DATADIR}/troupe USE_SOURCE_PERMISSIONS
        PATTERN __pycache__ EXCLUDE PATTERN troupe-runs EXCLUDE PATTERN build EXCLUDE
        PATTERN corpus EXCLUDE PATTERN packages EXCLUDE)
install(DIRECTORY docs/ TYPE DOC)

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "Troupe maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Actor framework for distributed machine-learning work")
set(CPACK_PACKAGE_DESCRIPTION "Trains with evolution strategies, and runs your own actors, on threads,
child processes or a cluster.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
# The libraries that the binaries link are found for them. These are what the SDK needs.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libexpected-dev, libfmt-dev, libprotobuf-dev, protobuf-compiler")
if(TROUPE_PACKS_RELOCATIONS)
  # No symbol shows this need, so dpkg-shlibdeps misses it.
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libc6 (>= 2.36)")
endif()
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "cmake, g++, python3-numpy")
include(CPack)
