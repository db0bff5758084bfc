"""Flying a ship with the arrows and the space bar."""

from sparring.games.controls import Controls, Hands
from sparring.games.dogfight import state as s
from sparring.games.view import Fields

CHOICE_NAMES = {
    "power": ("coast", "boost", "reverse"),
    "turn": ("↑", "←", "→", "←←", "→→", "↓", "↓↓"),
    "shoot": ("hold", "fire"),
}
# By left and right: gently, and sharply. Both ways at once is the air brake.
STEERING = {
    (True, False): (s.LEFT, s.SHARP_LEFT),
    (False, True): (s.RIGHT, s.SHARP_RIGHT),
    (True, True): (s.SHARP_RIGHT + 1, s.SHARP_RIGHT + 2),
    (False, False): (s.STRAIGHT, s.STRAIGHT),
}


class DogfightControls(Controls):
    def legend(self) -> list[tuple[str, str]]:
        return [
            ("← →", "turn"),
            ("↑ ↓", "boost, reverse"),
            ("Space", "shoot"),
            ("Shift", "sharply"),
            ("← + →", "air brake"),
        ]

    def action(self, players_SF: Fields, seat: int, hands: Hands) -> list[int]:
        def held(*keys: str) -> bool:
            return not hands.held.isdisjoint(keys)

        throttle = s.BOOST if held("up", "w") else s.REVERSE if held("down", "s") else s.COAST
        steer = STEERING[held("left", "a"), held("right", "d")][held("left shift", "right shift")]
        return [throttle, steer, int(held("space"))]
