"""The docs and the stubs say what is so."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from models import CARTPOLE, ROOT, decoder, wanderer


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "crates/nervure-python/README.md"])
def test_the_snippets_run(page: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "assets", "assets")
    shutil.copy(CARTPOLE, ".")
    wanderer().save("wanderer.onnx")
    decoder().save("decoder.onnx")
    snippets = re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    assert snippets
    exec("\n".join(snippets), {})


def test_the_stub_declares_the_native_module(tmp_path: Path) -> None:
    settings = tmp_path / "mypy.ini"
    settings.write_text(f"[mypy]\ncache_dir = {ROOT / '.mypy_cache/stubtest'}\n")
    line = ["-m", "mypy.stubtest", "nervure._native", "--mypy-config-file", str(settings)]
    subprocess.run([sys.executable, *line], check=True)
