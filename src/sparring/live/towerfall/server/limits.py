"""What the server allows."""

from sparring.games.towerfall import state as s

MAX_ROOMS = 128
MAX_PLAYERS = s.MAX_PLAYERS  # in a room
MAX_SPECTATORS = 16  # in a room
MAX_CONNECTIONS = 2048
MAX_CONNECTIONS_EACH = 4  # of one member
MAX_MESSAGES_PER_SECOND = 500  # on one connection, and requests with one token
FAST_ROOM_ALLOWANCE = 4  # times as many, in a room that is sped up
MAX_REJOINS_PER_SECOND = 10  # of one member: each sends the whole room a full state
MAX_WRONG_PASSWORDS_PER_SECOND = 10  # for one room
MAX_WAITING_INPUTS = 64  # of one player
MAX_UNSENT_BYTES = 512 << 10  # to one connection
MIN_SPEED, MAX_SPEED = 0.1, 20.0
ABANDONED_SECONDS = 600.0  # how long a room lasts with no connection and no request
IDLE_SECONDS = 30.0  # after which it stands still, and gives way to a new one if need be
