"""The phases of a build, in order."""

PHASES = ("parse", "check", "train", "onnx", "lower", "compile")
