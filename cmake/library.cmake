# Makes the static library reprise_<name> from every source below the current folder, except main.cpp.
function(reprise_library name)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.h)
    list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
    add_library(reprise_${name} STATIC ${sources})
    set_target_properties(reprise_${name} PROPERTIES LINKER_LANGUAGE CXX)
    target_include_directories(reprise_${name} PUBLIC ${PROJECT_SOURCE_DIR})
endfunction()
