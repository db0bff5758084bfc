"""What a game's own tests import from Sparring. See docs/debugging.md."""

from sparring.contract.rules import check_rules
from sparring.games.kit.sandbox import Sandbox

__all__ = ["Sandbox", "check_rules"]
