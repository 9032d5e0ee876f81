"""Model-written paragraphs on general subjects, with no people's gender in them."""

from pathlib import Path


def paragraphs() -> list[str]:
    return Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").splitlines()
