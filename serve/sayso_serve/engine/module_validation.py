"""Replaces a model's modules with faster ones, and restores any that change its output."""

from collections.abc import Callable
from contextlib import ExitStack

from torch import Tensor, nn

from sayso_serve.engine.fast_paths import FastPaths
from sayso_serve.engine.fused_modules import fuse_modules
from sayso_serve.engine.merged_linear import merge_linear_layers, unmerge_linear_layers, upcast_head
from sayso_serve.engine.model_adapter import ModelAdapter
from sayso_serve.engine.probes import check_close, create_token_ids, get_tolerance


class ModuleOptimizer:
    """It keeps the unmodified model's output on a probe, and compares every replacement with that."""

    def __init__(self, adapter: ModelAdapter, fast_paths: FastPaths) -> None:
        self._adapter, self._fast_paths = adapter, fast_paths
        self._expected = self._compute_logprobs()
        self._fused: list[nn.Module] = []

    def replace_modules(self, owns_model: bool) -> None:
        self._fast_paths.check_path("fused_modules", lambda: self._merge_and_fuse(owns_model))
        if self._adapter.dtype.itemsize < 4:
            self._fast_paths.check_path("float32_logits", self._upcast_head)

    def use_triton_kernels(self, check_packed_path: Callable[[], None]) -> None:
        """Fused attention runs only on the packed path, so the caller checks that."""
        if not self._fast_paths.is_on("fused_modules"):
            raise NotImplementedError("it needs fused_modules")
        if len({parameter.device for parameter in self._adapter.model.parameters()}) > 1:
            raise NotImplementedError("the model spans several devices")
        with ExitStack() as rollback:
            rollback.callback(self._fuse_modules, use_triton=False)
            self._fuse_modules(use_triton=True)
            self._check_output()
            check_packed_path()
            rollback.pop_all()

    def _merge_and_fuse(self, owns_model: bool) -> None:
        if self._adapter.is_quantized:
            raise NotImplementedError("quantized weights cannot be merged, and their hooks need `forward`")
        with ExitStack() as rollback:
            rollback.callback(unmerge_linear_layers, self._adapter)
            rollback.callback(self._restore_modules)
            if owns_model:
                merge_linear_layers(self._adapter)
            self._fuse_modules(use_triton=False)
            self._check_output()
            rollback.pop_all()

    def _upcast_head(self) -> None:
        with ExitStack() as rollback:
            rollback.callback(upcast_head(self._adapter))
            self._check_output()
            rollback.pop_all()

    def _fuse_modules(self, use_triton: bool) -> None:
        self._restore_modules()
        self._fused = fuse_modules(self._adapter.model, use_triton)

    def _restore_modules(self) -> None:
        while self._fused:
            del self._fused.pop().forward

    def _check_output(self) -> None:
        check_close(self._compute_logprobs(), self._expected, get_tolerance(self._adapter))

    def _compute_logprobs(self) -> Tensor:
        inputs = self._adapter.build_inputs([create_token_ids(self._adapter, 8)], [])
        logits: Tensor = self._adapter.model(**inputs, use_cache=False).logits
        return logits.float().log_softmax(-1)
