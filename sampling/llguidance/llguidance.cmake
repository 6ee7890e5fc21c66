# llguidance's makers package it as a Python module, which also exports their C interface. The module is linked as a
# plain library, and the Python symbols that only its Python side uses are given stand-ins that abort.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib/python3*/site-packages OUTPUT_VARIABLE patterns)
file(GLOB module_folders ${patterns} "")
find_file(LLGUIDANCE_MODULE llguidance/_lib.abi3.so HINTS ${module_folders} ${CMAKE_PREFIX_PATH} REQUIRED
    DOC "llguidance/_lib.abi3.so, from version 1.7.0 of that package")
configure_file(${LLGUIDANCE_MODULE} ${PROJECT_BINARY_DIR}/libllguidance.so COPYONLY)

execute_process(COMMAND ${CMAKE_NM} --dynamic --undefined-only ${LLGUIDANCE_MODULE}
    OUTPUT_VARIABLE undefined COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL "_?Py[A-Za-z0-9_]+" stand_ins "${undefined}")
set(source "")
foreach(name ${stand_ins})
    string(APPEND source "extern \"C\" void ${name}() { __builtin_abort(); }\n")
endforeach()
file(CONFIGURE OUTPUT no_python.cpp CONTENT "${source}")
add_library(llguidance_no_python STATIC ${CMAKE_CURRENT_BINARY_DIR}/no_python.cpp)

add_library(llguidance SHARED IMPORTED GLOBAL)
set_target_properties(llguidance PROPERTIES IMPORTED_LOCATION ${PROJECT_BINARY_DIR}/libllguidance.so
    IMPORTED_NO_SONAME ON INTERFACE_LINK_LIBRARIES llguidance_no_python)
