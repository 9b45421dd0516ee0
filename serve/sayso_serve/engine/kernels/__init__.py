"""Triton kernels. They are imported only on CUDA, as other platforms have no Triton."""

#: Fused multiply-add, which Triton 3.10 no longer uses by default.
LAUNCH_OPTIONS = {"enable_fp_fusion": True}
