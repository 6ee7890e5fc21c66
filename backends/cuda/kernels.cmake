# The tensor-core kernels, listed as in gpu/kernels.cmake.
set(REPRISE_TENSOR_KERNELS
    narrow_experts:narrow_experts.kernel
    narrow_matmul_1:narrow_matmul.kernel:TOKENS=1
    narrow_matmul_16:narrow_matmul.kernel:TOKENS=16
    tensor_matmul:tensor_matmul.kernel
    int8_rows:int8_rows.kernel
    int8_matmul_1:narrow_matmul.kernel:TOKENS=1:INT8
    int8_matmul_16:narrow_matmul.kernel:TOKENS=16:INT8
    int8_matmul_64:int8_matmul.kernel:TOKENS=64
    int8_matmul_128:int8_matmul.kernel:TOKENS=128
    tensor_finish:tensor_finish.kernel
    tensor_attend_64:tensor_attend.kernel:HEAD=64
    tensor_attend_128:tensor_attend.kernel:HEAD=128
    tensor_attend_256:tensor_attend.kernel:HEAD=256
    tensor_attend_q8_64:tensor_attend.kernel:HEAD=64:Q8
    tensor_attend_q8_128:tensor_attend.kernel:HEAD=128:Q8
    tensor_attend_q8_256:tensor_attend.kernel:HEAD=256:Q8
)

# For compute capability 9.0 alone.
set(REPRISE_WARPGROUP_KERNELS
    warpgroup_matmul_64:warpgroup_matmul.kernel:TOKENS=64:RESIDENT_GROUPS=2
    warpgroup_matmul_128:warpgroup_matmul.kernel:TOKENS=128:IN_TURN
    warpgroup_matmul_256:warpgroup_matmul.kernel:TOKENS=256
)
