import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs/python.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=["api", "tracer", "parts"])
def test_the_python_examples_run_and_print_a_score(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(example, {})
    assert re.search(r"\b0\.\d+", capsys.readouterr().out)
