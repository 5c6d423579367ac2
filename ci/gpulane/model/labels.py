"""Tells Jenkins' label expressions from plain labels. The Jenkinsfile does the same."""

from collections.abc import Iterable


def is_expression(label: str) -> bool:
    return "||" in label or "&&" in label or label.startswith("!")


def jenkins_expression(labels: Iterable[str]) -> str:
    """Returns the expression for agents that have all these labels."""
    return "(" + "&&".join(f"({label})" if is_expression(label) else f'"{label}"' for label in labels) + ")"
