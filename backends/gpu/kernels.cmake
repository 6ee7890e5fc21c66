# The kernels that every device compiles, each as NAME:FILE[:DEFINE...], with the file in kernels/.
set(REPRISE_GPU_KERNELS
    attend:attend.kernel
    attend_finish:attend_finish.kernel
    attend_merge:attend_merge.kernel
    attend_q8:attend.kernel:Q8
    copy:copy.kernel
    sample_scan:sample_scan.kernel
    sample_pick:sample_pick.kernel
    delta_output:delta_output.kernel
    delta_prepare:delta_prepare.kernel
    delta_rule:delta_rule.kernel
    delta_rule_whole:delta_rule.kernel:WHOLE
    delta_scan:delta_scan.kernel
    embed:embed.kernel
    experts_add:experts_add.kernel
    experts_floats_many:matmul.kernel:FLOATS=1:MANY=1:EXPERTS
    experts_floats_one:matmul.kernel:FLOATS=1:MANY=0:EXPERTS
    experts_group:experts_group.kernel
    experts_many:matmul.kernel:FLOATS=0:MANY=1:EXPERTS
    experts_many_lowbit:matmul.kernel:FLOATS=0:MANY=1:EXPERTS:LOWBIT
    experts_one:matmul.kernel:FLOATS=0:MANY=0:EXPERTS
    experts_one_lowbit:matmul.kernel:FLOATS=0:MANY=0:EXPERTS:LOWBIT
    experts_route:experts_route.kernel
    feed:feed.kernel
    finite:finite.kernel
    gated_add:gated_add.kernel
    matmul_floats_many:matmul.kernel:FLOATS=1:MANY=1
    matmul_floats_one:matmul.kernel:FLOATS=1:MANY=0
    matmul_many:matmul.kernel:FLOATS=0:MANY=1
    matmul_many_lowbit:matmul.kernel:FLOATS=0:MANY=1:LOWBIT
    matmul_one:matmul.kernel:FLOATS=0:MANY=0
    matmul_one_lowbit:matmul.kernel:FLOATS=0:MANY=0:LOWBIT
    mix:mix.kernel
    norm:norm.kernel
    quantize:quantize.kernel
    remember:remember.kernel
    rope:rope.kernel
    rope_q8:rope.kernel:Q8
    round_rows:round_rows.kernel
    shift:shift.kernel
    spread_logits:spread_logits.kernel
    streamed:streamed.kernel
    streamed_soft:streamed.kernel:SOFT_FMA
    transfer:transfer.kernel
    wkv4:wkv4.kernel
    wkv7_64:wkv7.kernel:HEAD=64
    wkv7_128:wkv7.kernel:HEAD=128
    wkv7_output:wkv7_output.kernel
    wkv7_prepare:wkv7_prepare.kernel
    wkv7_scan_64:wkv7_scan.kernel:HEAD=64
    wkv7_scan_128:wkv7_scan.kernel:HEAD=128
)

# Sets kernel_name, kernel_file and kernel_flags from one entry, whose file is in kernels/ of `folder`.
macro(reprise_read_kernel entry folder)
    string(REPLACE ":" ";" kernel_flags ${entry})
    list(POP_FRONT kernel_flags kernel_name kernel_file)
    list(TRANSFORM kernel_flags PREPEND -D)
    set(kernel_file ${PROJECT_SOURCE_DIR}/${folder}/kernels/${kernel_file})
endmacro()
