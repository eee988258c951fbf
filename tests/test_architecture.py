import ast
import subprocess
import sys
from pathlib import Path

import jaxll

PACKAGE = Path(__file__).resolve().parents[1] / "jaxll"
ROWS = [
    {"_core"},
    {"_results"},
    {"learners", "envs"},
    {"_engine"},
    {"bounds", "minimax", "datasets", "_certify"},
    {"_study"},
    {"_files", "data", "plot"},
    {"_reproduce", "testing", "_cli", "__main__"},
]
ROW_OF = {name: row for row, names in enumerate(ROWS) for name in names}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxll"):
            yield from (f"{node.module}.{alias.name}".split(".")[1] for alias in node.names)


def test_imports_run_one_way():
    upward = [
        f"{path.relative_to(PACKAGE)} imports {part}"
        for path in PACKAGE.rglob("*.py")
        for part in imported_parts(path)
        if path != PACKAGE / "__init__.py"
        and ROW_OF.get(part, 0) > ROW_OF[path.relative_to(PACKAGE).with_suffix("").parts[0]]
    ]
    assert upward == []


def test_type_checkers_see_every_lazy_name():
    source = ast.parse((PACKAGE / "__init__.py").read_text("utf-8"))
    (block,) = (node for node in source.body if isinstance(node, ast.If))
    seen = {}
    exec(compile(ast.Module(block.body, []), "jaxll/__init__.py", "exec"), {}, seen)
    assert seen == {name: getattr(jaxll, name) for name in jaxll.__all__}


def test_importing_starts_no_backend_and_sets_no_flag():
    program = """
import sys, jaxll
assert "jax" not in sys.modules
import jax
flags = dict(jax.config.values)
for name in jaxll.__all__:
    getattr(jaxll, name)
assert {name: jax.config.values[name] for name in flags} == flags
assert "pydantic" not in sys.modules
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
assert jax.device_count("cpu") == 3
"""
    subprocess.run([sys.executable, "-c", program], check=True)
