"""The compiled kernels, one module per stage.

Kernels operate on arrays only. Their callers validate every index that a kernel dereferences, and
choose the number of threads. Each row or tree is processed by a single thread, so no result depends
on the thread count.
"""

from importlib.util import find_spec

if find_spec(f"{__name__}.threads") is None:
    raise ImportError(
        f"stepwise was imported from a source directory with no compiled extensions: {__path__[0]}."
        " Start Python in another directory to use the installed package, or run `uv run python`."
    )
