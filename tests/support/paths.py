"""Folders of the repository."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
REFERENCE = DOCS / "reference"
FIXTURES = ROOT / "tests" / "fixtures"
SAMPLES = ROOT / "sample_graphs"
