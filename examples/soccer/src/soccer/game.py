"""Two against two on a walled pitch, in fog. The first team with three goals wins.

A player runs with a stick, and may kick the ball straight away from itself.
"""

from sparring import plugin as kit
from sparring.plugin import Array, Key, Match, Score, clamp, f32, length, rule, uniform

BALL = {"x": 400, "y": 250, "vx": 400, "vy": 400}
PLAYER = {"x": 400, "y": 250, "vx": 150, "vy": 150, "goals": 3}
X, Y, VX, VY, GOALS = kit.places(PLAYER)
RUN_X, RUN_Y, KICK = range(3)

# Pixels and seconds. GRIP and ROLL are shares of a speed, in a tick.
DT, ZERO, HALF, ONE = f32(0.05), f32(0), f32(0.5), f32(1)
SPEED, GRIP, SHOT, ROLL = f32(150), f32(0.3), f32(450), f32(0.96)
TOUCH, REACH, POST = f32(26), f32(38), f32(90)  # POST is half the width of a goal
TO_WIN, PROGRESS, CLOSING = f32(3), f32(0.001), f32(0.0005)  # the last two are rewards a pixel


@rule
def forwards(match: Match, seat: int) -> float:
    """Along x, the way to the goal that this seat attacks."""
    return ONE if match.teams[seat] == 0 else -ONE


@rule
def start(match: Match, key: Key) -> None:
    """Also the kick-off after each goal."""
    ball = match.projectiles[0]
    ball[X], ball[VX], ball[VY] = HALF * match.width, ZERO, ZERO
    ball[Y] = match.height * (f32(0.2) + f32(0.6) * uniform(key, 0))
    for seat in range(len(match.players)):
        me, back = match.players[seat], f32(0.1) + f32(0.3) * uniform(key, 1 + 2 * seat)
        me[X] = match.width * (HALF - forwards(match, seat) * back)
        me[Y], me[VX], me[VY] = match.height * uniform(key, 2 + 2 * seat), ZERO, ZERO


@rule
def run(match: Match, me: Array, action: Array) -> None:
    speed = SPEED / max(ONE, length(action[RUN_X], action[RUN_Y]))
    me[VX] += GRIP * (speed * action[RUN_X] - me[VX])
    me[VY] += GRIP * (speed * action[RUN_Y] - me[VY])
    me[X] = clamp(me[X] + me[VX] * DT, ZERO, match.width)
    me[Y] = clamp(me[Y] + me[VY] * DT, ZERO, match.height)


@rule
def strike(me: Array, ball: Array, kicks: bool) -> tuple[float, float]:
    """What a player adds to the ball's velocity, by a kick or by being in its way."""
    distance = max(length(ball[X] - me[X], ball[Y] - me[Y]), ONE)
    dx, dy = (ball[X] - me[X]) / distance, (ball[Y] - me[Y]) / distance
    if kicks and distance < REACH:
        return SHOT * dx - ball[VX], SHOT * dy - ball[VY]
    closing = (me[VX] - ball[VX]) * dx + (me[VY] - ball[VY]) * dy
    push = f32(1.5) * max(closing, ZERO) if distance < TOUCH else ZERO
    return push * dx, push * dy


@rule
def roll(match: Match, ball: Array) -> int:
    """Returns the team that has scored, or -1."""
    kept = ROLL * SHOT / max(SHOT, length(ball[VX], ball[VY]))
    ball[VX], ball[VY] = kept * ball[VX], kept * ball[VY]
    x, y = ball[X] + ball[VX] * DT, ball[Y] + ball[VY] * DT
    ball[X], ball[Y] = clamp(x, TOUCH, match.width - TOUCH), clamp(y, TOUCH, match.height - TOUCH)
    if ball[X] != x and abs(y - HALF * match.height) < POST:
        return 0 if x > ball[X] else 1
    ball[VX] *= ONE if ball[X] == x else -ONE
    ball[VY] *= ONE if ball[Y] == y else -ONE
    return -1


@rule
def play(match: Match, actions: Array, score: Score, key: Key) -> bool:
    """Goals are rare at first, so nearing the ball and moving it forwards earn a little too."""
    ball, push_x, push_y, over = match.projectiles[0], ZERO, ZERO, False
    for seat in range(len(match.players)):
        me = match.players[seat]
        before = length(ball[X] - me[X], ball[Y] - me[Y])
        run(match, me, actions[seat])
        score.rewards[seat] += CLOSING * (before - length(ball[X] - me[X], ball[Y] - me[Y]))
        dx, dy = strike(me, ball, actions[seat, KICK] == ONE)
        push_x, push_y = push_x + dx, push_y + dy
    ball[VX], ball[VY], was = ball[VX] + push_x, ball[VY] + push_y, ball[X]
    scorers = roll(match, ball)
    for seat in range(len(match.players)):
        score.rewards[seat] += PROGRESS * forwards(match, seat) * (ball[X] - was)
        if scorers >= 0:
            ours = match.teams[seat] == scorers
            score.rewards[seat] += ONE if ours else -ONE
            match.players[seat, GOALS] += f32(ours)
            over |= match.players[seat, GOALS] == TO_WIN
    if scorers >= 0:
        score.points[0 if scorers == 0 else len(match.players) - 1] += 1
        start(match, key)
    return over


def draw(match: Match) -> list[kit.Shape]:
    width, height, edge, post = match.width, match.height, float(TOUCH) - 9, float(POST)
    shapes: list[kit.Shape] = [
        kit.Box(edge, edge, width - 2 * edge, height - 2 * edge, "#1f5133"),
        kit.Line([(width / 2, edge), (width / 2, height - edge)], "#ffffff50", 2),
        kit.Box(0, height / 2 - post, edge, 2 * post, kit.TEAM_COLOURS[0]),
        kit.Box(width - edge, height / 2 - post, edge, 2 * post, kit.TEAM_COLOURS[1]),
    ]
    for me, team in zip(match.players.tolist(), match.teams, strict=True):
        if any(me):  # what the fog hides is all zeros
            shapes.append(kit.Disc(me[X], me[Y], 17, kit.TEAM_COLOURS[team]))
    balls = match.projectiles.tolist()
    return shapes + [kit.Disc(ball[X], ball[Y], 9, "#ffffff") for ball in balls if any(ball)]


SOCCER = kit.KitGame(
    name="soccer",
    start=start,
    play=play,
    draw=draw,
    heads=(kit.Continuous("run_x"), kit.Continuous("run_y"), kit.Head("kick", 2)),
    controls=(kit.Stick(("run_x", "run_y")), kit.Button("kick")),
    player_fields=PLAYER,
    projectile_fields=BALL,
    projectile_slots=1,
    mirrored=("x", "vx", "run_x"),  # so that a bot always attacks to its right
    sight=320,
    seats=4,
    team_count=2,
    point="goal",
    tick_seconds=0.05,
    decision_ticks=3,
    world_size=(800, 500),
    match_seconds=90,
)
