"""The one table of what well-known libraries' objects count by, under the full name of a class.

A row covers the subclasses too. No library is imported for it.
"""

from . import aws, http, pacing
from .rule import Rule

__all__ = ["CLIENT_PACKAGES", "RULES", "Rule"]

RULES: dict[str, Rule] = http.RULES | aws.RULES | pacing.RULES
CLIENT_PACKAGES = frozenset({"boto3", *(name.partition(".")[0] for name in RULES if RULES[name].connects)})
