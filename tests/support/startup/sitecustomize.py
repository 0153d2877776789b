"""Python imports this at start-up in the tests' subprocesses, whose PYTHONPATH has this folder."""

import importlib.util
from pathlib import Path

spec = importlib.util.spec_from_file_location("pocl_repair", Path(__file__).parents[1] / "pocl.py")
module = importlib.util.module_from_spec(spec)
spec.loader.exec_module(module)
module.repair_at_first_use()
