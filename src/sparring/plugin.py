"""All that a game's package imports from Sparring. See docs/add_your_game.md."""

from sparring.core.spaces import Continuous, Head
from sparring.games.bindings import Axis, Board, Button, Menu, Stick, Turns
from sparring.games.kit.game import KitGame
from sparring.games.kit.state import Field, Match, Score, View, places
from sparring.games.kit.walls import in_line, move, ray, solid, tile_at
from sparring.games.view import TEAM_COLOURS, Box, Disc, Label, Line, Polygon, Shape
from sparring.kernels.rng import Key, below, uniform
from sparring.kernels.rule import Array, f32, rule
from sparring.kernels.scalar import atan2, clamp, cos, length, nearest_image, sin, wrap

__all__ = [
    "TEAM_COLOURS",
    "Array",
    "Axis",
    "Board",
    "Box",
    "Button",
    "Continuous",
    "Disc",
    "Field",
    "Head",
    "Key",
    "KitGame",
    "Label",
    "Line",
    "Match",
    "Menu",
    "Polygon",
    "Score",
    "Shape",
    "Stick",
    "Turns",
    "View",
    "atan2",
    "below",
    "clamp",
    "cos",
    "f32",
    "in_line",
    "length",
    "move",
    "nearest_image",
    "places",
    "ray",
    "rule",
    "sin",
    "solid",
    "tile_at",
    "uniform",
    "wrap",
]
