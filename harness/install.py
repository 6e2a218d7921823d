"""Installs each supported Airflow version into its own virtual environment under .cache/airflow."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from harness.postgres import MissingDependencyError

ROOT = Path(__file__).resolve().parent.parent
CACHE_DIRECTORY = ROOT / ".cache/airflow"
VERSIONS = {"2.5": "2.5.1", "2.11": "2.11.2", "3": "3.4.1"}

_SQL_PACKAGES = ["psycopg2-binary", "apache-airflow-providers-postgres", "apache-airflow-providers-common-sql"]
_OPENLINEAGE_PACKAGE = "apache-airflow-providers-openlineage"
_REQUIREMENTS = {
    "2.5.1": [*_SQL_PACKAGES, "--exclude-newer=2023-01-25"],
    # With a later cryptography, Airflow 2.11 cannot store a Variable.
    "2.11.2": [*_SQL_PACKAGES, _OPENLINEAGE_PACKAGE, "cryptography<47"],
    "3.4.1": [*_SQL_PACKAGES, _OPENLINEAGE_PACKAGE, "asyncpg", "apache-airflow-providers-sqlite"],
}
# No Airflow runs on Python 3.15 yet.
_PYTHON_VERSIONS = {"2.5.1": ["3.9"], "2.11.2": ["3.12", "3.11", "3.10"], "3.4.1": ["3.14", "3.13", "3.12", "3.11"]}
_UV_ENVIRONMENT = os.environ | {"UV_PYTHON_INSTALL_DIR": str(ROOT / ".cache/python")}


def run_uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True, env=_UV_ENVIRONMENT)


def install_airflow(version: str) -> Path:
    """Returns the virtual environment that contains this Airflow version and an editable install of the plugin."""
    environment = CACHE_DIRECTORY / version
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    requirements = [f"apache-airflow=={version}", *_REQUIREMENTS[version]]
    marker_file = environment / "install-spec"
    install_spec = f"{requirements}\n{(ROOT / 'plugin/pyproject.toml').read_text()}"
    with FileLock(CACHE_DIRECTORY / f"{version}.lock"):
        if not (environment / "bin/python").exists():
            create_environment(environment, _PYTHON_VERSIONS[version], f"Airflow {version}")
        if not marker_file.exists() or marker_file.read_text() != install_spec:
            run_uv("pip", "install", "--compile-bytecode", "--python", environment, *requirements)
            run_uv("pip", "install", "--python", environment, "--no-deps", "--reinstall", "--editable", ROOT / "plugin")
            marker_file.write_text(install_spec)
    return environment


def create_environment(directory: Path, python_versions: Sequence[str], required_by: str) -> None:
    """Uses the first available version in `python_versions`. If none is available, uv downloads the first."""
    python = next(filter(None, map(_find_or_install_python, python_versions)), python_versions[0])
    try:
        run_uv("venv", "--clear", "--python", python, directory)
    except subprocess.CalledProcessError as error:
        raise MissingDependencyError(f"{required_by} needs Python {python}, which is not installed") from error


def _find_or_install_python(version: str) -> Path | None:
    """Tries uv, pyenv, then micromamba: some networks allow conda-forge but block uv's downloads from GitHub."""
    command = [sys.executable, "-m", "uv", "python", "find", version]
    if path := subprocess.run(command, capture_output=True, text=True).stdout.strip():
        return Path(path)
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    if python := next(pyenv.glob(f"versions/{version}.*/bin/python"), None):
        return python
    prefix = ROOT / f".cache/python{version}"
    python = prefix / "bin/python"
    with FileLock(f"{prefix}.lock"):
        if not python.exists() and shutil.which("micromamba"):
            options = ["--quiet", "--yes", "--prefix", str(prefix), "--channel", "conda-forge"]
            subprocess.run(["micromamba", "create", *options, f"python={version}"], check=False)
    return python if python.exists() else None
