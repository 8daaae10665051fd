from tests.samplers.compiling import quick_compiling  # noqa: F401
