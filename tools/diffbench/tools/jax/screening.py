"""Quickly compiled kernels for eager JAX, which spends most of its time in XLA.

Only `jax.jit` takes compiler options, so this adds them where JAX builds those of every kernel.
"""

from __future__ import annotations

from typing import Any

import jax
from jax._src import compiler

# Together they take a primitive's compilation from 48 to 15 ms. They do not suit a whole model,
# since the older emitter can take minutes over a large fusion.
_OPTIONS = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
}

# It is in the keys of JAX's caches, so that a stock run never gets one of these kernels.
screened: Any = jax.make_user_context(False)  # type: ignore[no-untyped-call]
_stock_options = compiler.get_compile_options


def _options(*arguments: Any, **keywords: Any) -> Any:
    if screened.value:
        keywords["env_options_overrides"] = _OPTIONS
    return _stock_options(*arguments, **keywords)


compiler.get_compile_options = _options
