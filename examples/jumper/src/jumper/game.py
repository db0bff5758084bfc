"""A platformer for one: gather coins for half a minute, and keep off the spikes.

Each coin that is taken comes back at another of the places that the map marks with an o.
"""

from sparring import plugin as kit
from sparring.plugin import Array, Key, Match, Score, below, f32, move, rule, tile_at

CAVE = """
    ####################
    #..................#
    #..................#
    #.o.o...o..o...o.o.#
    #####...####...#####
    #..................#
    #....o.o....o.o....#
    #...####....####...#
    #..................#
    #.o......oo......o.#
    ###.....####.....###
    #..................#
    #.o..^.o....o.^..o.#
    ####################
"""
TILE, COINS, SPIKES = 32, 4, ord("^")
SPOTS = tuple(
    (f32((column + 0.5) * TILE), f32((row + 0.5) * TILE))
    for row, line in enumerate(CAVE.split())
    for column, symbol in enumerate(line)
    if symbol == "o"
)
PLAYER = {"x": 160, "y": 160, "vx": 200, "vy": 400, "grounded": 1}
X, Y, VX, VY, GROUNDED = kit.places(PLAYER)
RUN, JUMP = range(2)

# Pixels and seconds. GRIP is the share of the way to its wanted speed that a tick makes.
DT, ZERO, ONE, TICKS = f32(1 / 30), f32(0), f32(1), 3
SPEED, GRIP, GRAVITY, LEAP = f32(200), f32(0.3), f32(1200), f32(540)
HALF_WIDTH, HALF_HEIGHT, GRASP = f32(10), f32(14), f32(22)
Body = tuple[float, float, float, float, bool]


@rule
def fly(match: Match, body: Body, run: int, jump: bool) -> Body:
    """One tick of running and falling. `run` is -1, 0 or 1."""
    x, y, vx, vy, grounded = body
    vx += GRIP * (SPEED * f32(run) - vx)
    vy = (-LEAP if jump and grounded else vy) + GRAVITY * DT
    x, y, wall, level = move(match, x, y, vx * DT, vy * DT, HALF_WIDTH, HALF_HEIGHT)
    return x, y, ZERO if wall else vx, ZERO if level else vy, level and vy > ZERO


@rule
def body_of(me: Array) -> Body:
    return me[X], me[Y], me[VX], me[VY], me[GROUNDED] > ZERO


@rule
def touches(coin: Array, x: float, y: float) -> bool:
    return max(abs(f32(coin[X]) - x), abs(f32(coin[Y]) - y)) < GRASP


@rule
def drop(match: Match, slot: int, key: Key) -> None:
    """Put a coin at a place that the player is not at."""
    coin, me, spot = match.projectiles[slot], match.players[0], below(key, slot, len(SPOTS))
    coin[X], coin[Y] = SPOTS[spot]
    if touches(coin, me[X], me[Y]):
        coin[X], coin[Y] = SPOTS[(spot + len(SPOTS) // 2) % len(SPOTS)]


@rule
def start(match: Match, key: Key) -> None:
    match.players[0, X], match.players[0, Y] = SPOTS[below(key, COINS, len(SPOTS))]
    for slot in range(COINS):
        drop(match, slot, key)


@rule
def play(match: Match, actions: Array, score: Score, key: Key) -> bool:
    me = match.players[0]
    body = fly(match, body_of(me), actions[0, RUN] - 1, actions[0, JUMP] == 1)
    me[X], me[Y], me[VX], me[VY], me[GROUNDED] = body
    for slot in range(COINS):
        if touches(match.projectiles[slot], me[X], me[Y]):
            score.points[0] += 1
            score.rewards[0] += ONE
            drop(match, slot, key)
    return tile_at(match, me[X], me[Y]) == SPIKES


def draw(match: Match) -> list[kit.Shape]:
    shapes: list[kit.Shape] = []
    for row, line in enumerate(match.tiles.tolist()):
        for column, symbol in enumerate(line):
            x, y = float(column * TILE), float(row * TILE)
            if symbol == ord("#"):
                shapes.append(kit.Box(x, y, TILE, TILE, "#3b4a63"))
            elif symbol == SPIKES:
                spike = [(x, y + TILE), (x + TILE / 2, y), (x + TILE, y + TILE)]
                shapes.append(kit.Polygon(spike, "#e5484d"))
    shapes += [kit.Disc(x, y, 9, "#f5c542") for x, y in match.projectiles.tolist()]
    x, y = match.players[0, :2].tolist()
    return [*shapes, kit.Box(x - 10, y - 14, 20, 28, kit.TEAM_COLOURS[0])]


JUMPER = kit.KitGame(
    name="jumper",
    start=start,
    play=play,
    draw=draw,
    heads=(kit.Head("run", 3), kit.Head("jump", 2)),
    controls=(kit.Axis("run"), kit.Button("jump", ("space", "up", "w"))),
    player_fields=PLAYER,
    projectile_fields={"x": 160, "y": 160},
    projectile_slots=COINS,
    layouts=(CAVE,),
    tile=TILE,
    window=(5, 7),  # of tiles, around the player
    symbols="#^",
    seats=1,
    point="coin",
    tick_seconds=1 / 30,
    decision_ticks=TICKS,
    match_seconds=30,
)
