"""The versions that an artifact records and the training cache depends on."""

from importlib.metadata import version
from importlib.util import find_spec

_LIBRARIES = (
    "canc",
    "apache-tvm",
    "flax",
    "imbalanced-learn",
    "jax",
    "numpy",
    "onnx",
    "optax",
    "scikit-learn",
    "xgboost-cpu",
    "ziglang",
)
_OPTIONAL = ("lightgbm",)

__version__ = version("canc")


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in (*_LIBRARIES, *filter(find_spec, _OPTIONAL))}
