"""meson-python, with an editable install that keeps its own build tools.

An editable install recompiles on import, long after the installer has deleted the temporary
environment that it built in. Turning isolation off instead would break `uv build` in a new clone.
"""

import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

from mesonpy import (
    build_sdist,
    build_wheel,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


def get_requires_for_build_editable(config_settings: dict | None = None) -> list[str]:
    return ["uv"]


def build_editable(
    wheel_directory: str, config_settings: dict | None = None, metadata_directory: str | None = None
) -> str:
    build_directory = Path("build", sysconfig.get_config_var("EXT_SUFFIX").split(".")[1]).resolve()
    environment, python_option = build_directory / "tools", f"--python={sys.executable}"
    requirements = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["build-system"][
        "requires"
    ]
    subprocess.run(["uv", "venv", "--allow-existing", python_option, environment], check=True)
    subprocess.run(
        ["uv", "pip", "install", f"--python={environment}", "ninja", *requirements], check=True
    )

    # Full paths, because these tools will not be on the PATH of the program that imports stepwise.
    scripts = Path(sysconfig.get_path("scripts", "venv", {"base": str(environment)}))
    paths = {name.upper(): str(scripts / name) for name in ("cython", "meson", "ninja")}
    settings = {"build-dir": str(build_directory / "core")} | (config_settings or {})
    program = f"import mesonpy; mesonpy.build_editable({wheel_directory!r}, {settings!r})"
    subprocess.run([scripts / "python", "-I", "-c", program], env=os.environ | paths, check=True)
    return next(Path(wheel_directory).glob("*.whl")).name
