# The kernels that every device compiles, each as NAME:FILE[:DEFINE...], with the file in kernels/.
set(REPRISE_GPU_KERNELS
    copy:copy.kernel
    sample_scan:sample_scan.kernel
    sample_pick:sample_pick.kernel
)

# Sets kernel_name, kernel_file and kernel_flags from one entry.
macro(reprise_read_kernel entry folder)
    string(REPLACE ":" ";" kernel_flags ${entry})
    list(POP_FRONT kernel_flags kernel_name kernel_file)
    list(TRANSFORM kernel_flags PREPEND -D)
    set(kernel_file ${PROJECT_SOURCE_DIR}/backends/${folder}/kernels/${kernel_file})
endmacro()
