"""How the tests themselves are arranged."""

import re

from tests.support.checks import ROOT


def test_tests_share_code_only_through_support():
    pattern = re.compile(r"^\s*(?:from|import) (?:tests\b(?!\.support)|\.)", re.MULTILINE)
    assert [path.name for path in (ROOT / "tests").rglob("*.py") if pattern.search(path.read_text("utf-8"))] == []
