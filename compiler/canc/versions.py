"""The versions that an artifact records and the training cache depends on."""

from importlib.metadata import version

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


def library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}
