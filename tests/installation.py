"""Installing foodtail outside the checkout, as a user would."""

import os
import shutil
import site
import subprocess
import sys
import venv

from helpers import REPO, get_environment, run_command


def copy_repository(directory):
    """Create a git repository with the files that a build needs."""
    shutil.copytree(REPO / "pipeline/foodtail", directory / "pipeline/foodtail")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(REPO / name, directory)
    for step in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m a"):
        run_command(f"git {step}", directory)
    return directory


def install_package(source, environment_directory):
    """Install into an environment that shares this one's dependencies. Return the package path."""
    venv.create(environment_directory)
    (site_packages,) = environment_directory.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", "--quiet"]
    python = environment_directory / "bin/python"
    subprocess.run([python, "-m", "pip", "install", *options, source], check=True)
    return site_packages / "foodtail"


def install_wheel(directory):
    """Build and install a wheel. Return the package path, and a PATH that selects it."""
    source = copy_repository(directory / "source")
    options = f"--no-deps --no-build-isolation -w {directory}/wheels"
    run_command(f"{sys.executable} -m pip wheel {options} {source}")
    package = install_package(next(directory.glob("wheels/*.whl")), directory / "env")
    return package, f"{directory}/env/bin{os.pathsep}{get_environment()['PATH']}"
