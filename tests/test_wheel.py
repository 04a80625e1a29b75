import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_the_package_the_presets_and_the_command(tmp_path):
    expected = set()
    for folder, home in (("siamjax", "siamjax"), ("configs", "siamjax/presets")):
        ignored = shutil.ignore_patterns("__pycache__", ".*")
        copy = shutil.copytree(ROOT / folder, tmp_path / folder, ignore=ignored)
        files = (path for path in copy.rglob("*") if path.is_file())
        expected |= {f"{home}/{path.relative_to(copy).as_posix()}" for path in files}
    for name in ("pyproject.toml", "requirements.txt", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
        (points,) = (name for name in wheel.namelist() if name.endswith("entry_points.txt"))
        assert b"siamjax = siamjax.cli:main" in wheel.read(points)
