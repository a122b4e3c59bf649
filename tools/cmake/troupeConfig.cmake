include(CMakeFindDependencyMacro)
find_dependency(Protobuf)
find_dependency(fmt)
find_dependency(tl-expected)

include(${CMAKE_CURRENT_LIST_DIR}/troupeTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/add_plugin.cmake)
