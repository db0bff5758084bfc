// What towerfall adds to the site.

import { WORDS } from "./api.js";
import { lobby } from "./lobby.js";
import { room } from "./room.js";
import { showSeat } from "./seat.js";

const CLOSED = "This room has closed, or the server was restarted.";
const LAPSED = "Your seat in this room was given up.";
/** What the wire says as go-towerfall's server does, for programs. */
const SAID = [
  ["Room not found", CLOSED],
  ["Player not found in room", LAPSED],
  ["Player token is not authorized for this room", LAPSED],
  ["invalid room password", "That is not this room's password."],
  ["Bot not found", "That bot has left the room."],
];
for (const [said, words] of SAID) WORDS.set(said, words);

export const views = { play: lobby, room };

export const onView = (name, signal) => name !== "room" && showSeat(signal);
