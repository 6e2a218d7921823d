"""Builds the web UI into the wheel."""

import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class UiBuildHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        npm = shutil.which("npm")
        if npm is None:
            raise SystemExit("Building the web UI needs Node.js 26 or later, and npm is not on PATH")
        # Build in a copy, so that the checkout's node_modules and built UI are not modified.
        self.temporary_directory = tempfile.TemporaryDirectory()
        ui_directory, output_directory = (
            Path(self.temporary_directory.name, "ui"),
            Path(self.temporary_directory.name, "static"),
        )
        shutil.copytree(Path(self.root, "ui"), ui_directory, ignore=shutil.ignore_patterns("node_modules"))
        for npm_arguments in (
            ["ci", "--include=dev", "--ignore-scripts"],
            ["run", "build", "--", "--outDir", str(output_directory)],
        ):
            subprocess.run([npm, *npm_arguments], cwd=ui_directory, check=True)
        for font_directory in (ui_directory / "node_modules" / "@fontsource-variable").iterdir():
            shutil.copy(font_directory / "LICENSE", output_directory / f"{font_directory.name}-license.txt")
        build_data["force_include"][str(output_directory)] = "dagwatch/static"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "editable":
            self.temporary_directory.cleanup()
