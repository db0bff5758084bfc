"""Finds the room in a request's path, and the member whose token the request holds."""

import time

from aiohttp import web

from sparring.live.towerfall.server.arena import Arena
from sparring.live.towerfall.server.limits import Refusal
from sparring.live.towerfall.server.members import Member
from sparring.live.towerfall.server.room import Room


def admit(arena: Arena, request: web.Request) -> tuple[Room, Member]:
    """If the path also names a player, the token must be that player's own."""
    scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
    token = request.query.get("playerToken") or request.headers.get("X-Player-Token")
    if not (token := token or (bearer if scheme == "Bearer" else "")):
        raise Refusal("A token is required: use X-Player-Token, Bearer or ?playerToken=", 401)
    if (room := arena.rooms.get(request.match_info["room"])) is None:
        raise Refusal("Room not found", 404)
    member = next((each for each in room.members.values() if each.has_token(token)), None)
    if (player := request.match_info.get("player")) is not None:
        if player not in room.members:
            raise Refusal("Player not found", 404)
        if member is not room.members[player]:
            raise Refusal("Invalid player token", 401)  # the real server's status
    if member is None:
        raise Refusal("Player token is not authorized for this room", 403)
    if member.requests.count() > (most := room.most_messages):
        raise Refusal(f"A token is good for {most} requests a second", 429)
    room.visited = member.visited = time.perf_counter()
    return room, member
