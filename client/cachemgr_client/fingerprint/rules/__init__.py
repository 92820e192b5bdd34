"""The one table of what well-known libraries' objects count by, under the full name of a class.

A row covers the subclasses too, and one for a package covers all its classes. No library is imported for it.
"""

from . import aws, data, http, pacing
from .rule import Rule

__all__ = ["CLIENT_PACKAGES", "RULES", "Rule"]

RULES: dict[str, Rule] = http.RULES | aws.RULES | pacing.RULES | data.RULES
CLIENT_PACKAGES = frozenset({"boto3", *(name.partition(".")[0] for name in RULES if RULES[name].connects)})
