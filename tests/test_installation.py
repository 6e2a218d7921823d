import os
import re
import subprocess
from pathlib import Path

import httpx2

from harness.install import run_uv

ROOT = Path(__file__).parent.parent


def test_installed_wheel_serves_its_ui_and_creates_the_administrator(tmp_path):
    run_uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    run_uv("venv", tmp_path / "venv")
    run_uv(
        "pip",
        "install",
        "--python",
        tmp_path / "venv",
        "--constraint",
        ROOT / "constraints.txt",
        *tmp_path.glob("*.whl"),
    )
    command = [tmp_path / "venv/bin/dagwatch", "serve", "--port", "0"]
    env = {"DAGWATCH_HOME": str(tmp_path / "home"), "PATH": os.defpath}
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as server:
        try:
            url, code = re.search(
                r"(http\S+)/welcome#(\S+)", server.stdout.readline() + server.stdout.readline()
            ).groups()
            browser = httpx2.Client(base_url=url, timeout=120)
            script_path = re.search(r'<script[^>]+src="\./([^"]+)"', browser.get("/welcome").text)[1]
            assert "javascript" in browser.get(script_path).headers["content-type"]
            browser.post("/auth/welcome", json={"code": code, "name": "admin", "password": "a long password"})
            assert browser.get("/api/v1/sources").json()["items"] == []
        finally:
            server.terminate()
    assert server.returncode == 0
