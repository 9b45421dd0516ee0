"""The CUDA path with no GPU: Triton's interpreter runs it, and Triton's compiler builds it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from testkit import ROOT

if sys.platform != "linux":
    pytest.skip("Triton is built only for Linux", allow_module_level=True)

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from sayso_serve.engine.kernels import LAUNCH_OPTIONS, attention, elementwise

#: For each block, by compute capability.
SHARED_MEMORY_BYTES = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}


def test_cuda_path_matches_the_reference_in_the_interpreter():
    # Triton reads the variable when it is imported, so this needs a new process.
    command = [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("cuda_path_cases.py")]
    environment = os.environ | {"TRITON_INTERPRET": "1", "SAYSO_TEST_DEVICE": "cpu", "OMP_NUM_THREADS": "1"}
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-5000:]


def compile_kernel(kernel, capability, types, constants, **options):
    """Arguments that `types` and `constants` do not name are aligned pointers to bfloat16."""
    signature = {
        name: "constexpr" if name in constants else types.get(name, "*bf16") for name in kernel.arg_names
    }
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(signature.values()) if kind[0] == "*"}
    source = ASTSource(kernel, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", capability, 32), options=LAUNCH_OPTIONS | options)


@pytest.mark.parametrize(
    ("capability", "head_size", "has_window"),
    [(80, 128, False), (90, 128, False), (80, 96, True), (90, 256, True), (86, 128, False), (86, 256, False)],
)
def test_attention_compiles_for_tensor_cores_and_fits_shared_memory(capability, head_size, has_window):
    types = {"metadata": "*i32", "tiles": "*i32", "log2_scale": "fp32", "sliding_window": "i32"}
    padded_size = attention.pad_head_size(head_size)
    for shape in attention.select_tile_shapes(4, head_size, torch.bfloat16, SHARED_MEMORY_BYTES[capability]):
        constants = {
            **{
                "QUERY_TOKEN_STRIDE": 48 * head_size,
                "KV_HEAD_COUNT": 8,
                "GROUP_SIZE": 4,
                "HAS_WINDOW": has_window,
            },
            **{"KEY_SIZE": head_size, "PADDED_KEY_SIZE": padded_size, "ROW_COUNT": shape.row_count},
            **{"VALUE_SIZE": head_size, "PADDED_VALUE_SIZE": padded_size, "KEY_COUNT": shape.key_count},
        }
        options = {"num_warps": shape.num_warps, "num_stages": shape.num_stages}
        compiled = compile_kernel(attention.paged_attention_kernel, capability, types, constants, **options)
        assert "mma" in compiled.asm["ptx"]
        assert compiled.asm["cubin"]
        assert compiled.metadata.shared <= SHARED_MEMORY_BYTES[capability]


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize(
    "kernel",
    [attention.write_cache_kernel, elementwise.rope_kernel, elementwise.swiglu_kernel],
    ids=["write", "rope", "swiglu"],
)
def test_elementwise_kernels_compile(kernel, capability):
    constants = {name: 64 for name in kernel.arg_names if name.isupper()}
    types = {"metadata": "*i32", "slot_indices": "*i32"}
    assert compile_kernel(kernel, capability, types, constants).asm["cubin"]
