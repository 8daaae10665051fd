from tests.samplers.compiling import long_run, quick_compiling  # noqa: F401
