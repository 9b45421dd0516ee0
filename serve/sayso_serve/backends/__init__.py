"""The kinds of model. None imports Ray, and each imports its libraries only when it is used."""

from contextlib import AbstractContextManager

from sayso import values
from sayso.backend import Backend, Description
from sayso.errors import require_extra
from sayso.schema import ModelInfo
from sayso_serve.config import ApiConfig, ModelConfig, TransformersConfig

_LIBRARIES = {
    "transformers": ["torch", "transformers", "accelerate", "psutil"],
    "api": ["openai"],
    "lmstudio": ["openai"],
}


def require_libraries(config: ModelConfig) -> AbstractContextManager[None]:
    return require_extra("local", f"a model of kind {config.kind}", *_LIBRARIES.get(config.kind, []))


def create_backend(config: ModelConfig, accelerated: bool) -> Backend:
    """Load a model. With `accelerated` it goes on this process's GPU, where there is one."""
    if isinstance(config, TransformersConfig):
        with require_libraries(config):
            from sayso_serve.backends.transformers import load_backend

            return load_backend(config, accelerated)
    if isinstance(config, ApiConfig):
        with require_libraries(config):
            from sayso_serve.backends.api import ApiBackend

        return ApiBackend(config)
    from sayso_serve.backends.mock import Mock, MockAudio

    return (Mock if config.kind == "mock" else MockAudio)(config)


def build_model_info(name: str, config: ModelConfig, description: Description) -> ModelInfo:
    return ModelInfo(
        name=name,
        kind=config.kind,
        identity=description.identity,
        capabilities=sorted(description.capabilities),
        values=values.list_supported_values(description.capabilities),
        default_value=values.get_default(description.capabilities, config.value).model_dump(),
        outage=description.outage,
        fast_paths={name: cause is None for name, cause in description.fast_paths.items()},
    )
