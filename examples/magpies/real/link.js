// The real game's side of Sparring's link (docs/link.md), for any game in Node.js.
"use strict";
const net = require("node:net");
const readline = require("node:readline");

// One match after another, for the bots that are connected and the game's own players.
class Room {
  constructor(game, seats, waits, decisionTicks) {
    Object.assign(this, { game, seats, waits, decisionTicks, members: new Map() });
  }

  begin(number) {
    this.match = this.game.create(this.seats, number);
    this.tick = 0;
    this.held = new Map(); // each bot's seat plays its newest action
    this.answered = new Set();
    this.began = performance.now();
    for (const peer of this.members.keys()) this.greet(peer);
    if (!this.waits) this.keepTime();
  }

  greet(peer) {
    const { seats, waits, match } = this;
    peer.send({ type: "start", seats, bots: this.members.get(peer), map: match.map, waits });
    peer.send({ type: "state", tick: this.tick, ...match.state() });
  }

  act(peer, { tick, actions }) {
    if (this.waits && tick !== this.tick) return; // it answers a turn that has passed
    this.members.get(peer).forEach((seat, row) => this.held.set(seat, actions[row]));
    this.answered.add(peer);
    this.playIfAnswered();
  }

  leave(peer) {
    for (const seat of this.members.get(peer)) this.held.delete(seat);
    this.members.delete(peer);
    if (this.members.size) this.playIfAnswered();
    else clearTimeout(this.timer);
  }

  playIfAnswered() {
    if (!this.waits || [...this.members.keys()].some((peer) => !this.answered.has(peer))) return;
    this.answered.clear();
    for (let left = this.decisionTicks; left > 0 && !this.match.over; left--) this.play();
    this.playOn();
  }

  keepTime() {
    const due = () => this.began + 1000 * this.game.hello.tick_seconds * (this.tick + 1);
    while (!this.match.over && due() <= performance.now()) this.play();
    if (this.match.over) this.playOn();
    else this.timer = setTimeout(() => this.keepTime(), due() - performance.now());
  }

  play() {
    const bots = [...this.members.values()].flat();
    const idle = this.game.hello.heads.map(() => 0);
    const actions = Array.from({ length: this.seats }, (_, seat) =>
      bots.includes(seat) ? (this.held.get(seat) ?? idle) : this.match.ownAction(seat),
    );
    this.match.play(actions);
    const state = { type: "state", tick: ++this.tick, ...this.match.state(), actions };
    for (const peer of this.members.keys()) peer.send(state);
  }

  playOn() {
    if (this.match.over && this.code) this.begin();
  }
}

// `game` has `hello`, `seats` (in a room that bots join), `mostSeats`, `inTurns`, and
// `create(seats, number)`. That gives a match: `map`, `over`, `state()`, `play(actions)` and
// `ownAction(seat)`.
function serve(game, port) {
  const rooms = new Map();

  function open(peer, { seats, bots, number, wait, decision_ticks }) {
    if (seats > game.mostSeats) throw new Error(`a match has at most ${game.mostSeats} seats`);
    const room = new Room(game, seats, Boolean(wait || game.inTurns), decision_ticks);
    room.members.set(peer, bots);
    room.begin(number);
    return room;
  }

  function join(peer, { room: code, decision_ticks }) {
    if (!rooms.has(code)) {
      rooms.set(code, new Room(game, game.seats, Boolean(game.inTurns), decision_ticks));
    }
    const room = Object.assign(rooms.get(code), { code });
    const taken = [...room.members.values()].flat();
    const seat = [...Array(room.seats).keys()].find((each) => !taken.includes(each));
    if (seat === undefined) throw new Error("the room is full");
    room.members.set(peer, [seat]);
    if (taken.length) room.greet(peer);
    else room.begin();
    return room;
  }

  const server = net.createServer({ noDelay: true }, (socket) => {
    const peer = { send: (message) => socket.write(JSON.stringify(message) + "\n") };
    let room = null;
    peer.send({ type: "hello", link: 1, ...game.hello });
    socket.on("error", () => socket.destroy());
    socket.on("close", () => {
      room?.leave(peer);
      if (room?.members.size === 0) rooms.delete(room.code);
    });
    const lines = readline.createInterface({ input: socket });
    lines.on("error", () => socket.destroy());
    lines.on("line", (line) => {
      try {
        const message = JSON.parse(line);
        if (message.type === "error") console.error(`Sparring says: ${message.error}`);
        else if (message.type === "open" && !room) room = open(peer, message);
        else if (message.type === "join" && !room) room = join(peer, message);
        else if (message.type === "act" && room) room.act(peer, message);
        else throw new Error(`no ${message.type} was due`);
      } catch (error) {
        peer.send({ type: "error", error: error.message });
        socket.end();
      }
    });
  });
  server.listen(port, "127.0.0.1", () => console.log(`127.0.0.1:${server.address().port}`));
}

module.exports = { serve };
