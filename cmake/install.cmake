# `cmake --install` makes a tree that can be moved, and `cpack` an archive of it.
install(TARGETS reprise DESTINATION bin)
install(FILES LICENSE README.md CHANGELOG.md DESTINATION share/doc/reprise)
install(DIRECTORY docs DESTINATION share/doc/reprise)
install(CODE "
    set(program \"$<TARGET_FILE:reprise>\")
    set(strip \"${CMAKE_STRIP}\")
    set(CMAKE_OBJDUMP \"${CMAKE_OBJDUMP}\")
    set(environments \"${CMAKE_PREFIX_PATH};${CUDAToolkit_ROOT}\")
    include(\"${CMAKE_CURRENT_LIST_DIR}/bundle.cmake\")")
# A path with room for the one that bundle.cmake sets. CMake's own padding would search the working directory.
set_target_properties(reprise PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../lib/reprise"
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME reprise-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
if(REPRISE_CUDA)
    string(APPEND CPACK_PACKAGE_FILE_NAME -cuda)
endif()
set(CPACK_STRIP_FILES ON)
include(CPack)
