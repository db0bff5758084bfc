"""All that a game's package imports from Sparring. See docs/add_your_game.md."""

from sparring.core.spaces import Head
from sparring.games.kit.game import KitGame
from sparring.games.kit.match import Match, Score, View
from sparring.games.view import TEAM_COLOURS, Box, Disc, Label, Line, Polygon, Shape
from sparring.kernels.rng import Key, below, uniform
from sparring.kernels.rule import Array, f32, rule
from sparring.kernels.scalar import atan2, cos, length, nearest_image, sin, wrap

__all__ = [
    "TEAM_COLOURS",
    "Array",
    "Box",
    "Disc",
    "Head",
    "Key",
    "KitGame",
    "Label",
    "Line",
    "Match",
    "Polygon",
    "Score",
    "Shape",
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
