# The tensor-core kernels, listed as in gpu/kernels.cmake.
set(REPRISE_TENSOR_KERNELS
    tensor_matmul_16:tensor_matmul.kernel:TOKENS=16
    tensor_matmul_64:tensor_matmul.kernel:TOKENS=64
    tensor_matmul_floats:tensor_matmul.kernel:TOKENS=64:FLOATS
    tensor_experts_16:tensor_matmul.kernel:TOKENS=16:EXPERTS
    tensor_experts_64:tensor_matmul.kernel:TOKENS=64:EXPERTS
    tensor_experts_floats:tensor_matmul.kernel:TOKENS=64:FLOATS:EXPERTS
    tensor_attend_64:tensor_attend.kernel:HEAD=64
    tensor_attend_128:tensor_attend.kernel:HEAD=128
    tensor_attend_256:tensor_attend.kernel:HEAD=256
)
