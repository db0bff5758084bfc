"""All that a game's package imports from Sparring. See docs/add_your_game.md."""

from sparring.games.interface import Head
from sparring.games.kit.game import KitGame
from sparring.games.kit.match import Match, Score, View
from sparring.kernels.chance import Key, below, uniform
from sparring.kernels.rule import Array, f32, rule
from sparring.kernels.scalar import atan2, cos, length, nearest_image, sin, wrap

__all__ = [
    "Array",
    "Head",
    "Key",
    "KitGame",
    "Match",
    "Score",
    "View",
    "atan2",
    "below",
    "cos",
    "f32",
    "length",
    "nearest_image",
    "rule",
    "sin",
    "uniform",
    "wrap",
]
