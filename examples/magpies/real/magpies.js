// Magpies, the real game. `node magpies.js [PORT]` serves it to Sparring, and prints its address.
"use strict";
const { serve } = require("./link.js");

const TICK = 0.025; // seconds
const WIDTH = 800; // pixels
const HEIGHT = 600;
const THRUST = 600;
const GLIDE = 0.95; // the share of its speed that a tick leaves a bird
const BOUNCE = 0.6;
const DASH_GAIN = 2.5;
const STAMINA = 1;
const TIRING = 1.2; // stamina a second
const RESTING = 0.3;
const GIRTH = 50;
const SHOVE = 40;
const REACH = 30;
const FALL = 45;
const DRIFT = 0.2; // a coin's speed, for each unit of wind
const MARGIN = 60; // from the edges, in which nothing appears
const GUST = 150;
const GUST_ODDS = 0.01; // in a tick
const WINNING = 15;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const distance = (a, b) => Math.hypot(a.x - b.x, a.y - b.y);

// Park and Miller's generator, so that a numbered match can be played again.
function seeded(number) {
  let state = 1 + (Math.imul(number + 1, 2654435761) >>> 2);
  return () => (state = (state * 48271) % 2147483647) / 2147483647;
}

class Bird {
  constructor(place) {
    Object.assign(this, place, { vx: 0, vy: 0, stamina: STAMINA, coins: 0 });
  }

  fly([right, down, dash], wind) {
    const dashing = dash === 1 && this.stamina >= TIRING * TICK;
    const thrust = dashing ? THRUST * DASH_GAIN : THRUST;
    this.stamina = Math.min(this.stamina + (dashing ? -TIRING : RESTING) * TICK, STAMINA);
    this.vx = this.vx * GLIDE + (right * thrust + wind) * TICK;
    this.vy = this.vy * GLIDE + down * thrust * TICK;
    const [x, y] = [this.x + this.vx * TICK, this.y + this.vy * TICK];
    [this.x, this.y] = [clamp(x, 0, WIDTH), clamp(y, 0, HEIGHT)];
    if (this.x !== x) this.vx *= -BOUNCE;
    if (this.y !== y) this.vy *= -BOUNCE;
  }

  shoveFrom(other) {
    const apart = distance(this, other);
    if (apart === 0 || apart >= GIRTH) return;
    this.vx += (SHOVE * (this.x - other.x)) / apart;
    this.vy += (SHOVE * (this.y - other.y)) / apart;
  }
}

class Match {
  constructor(seats, number) {
    this.random = number === undefined ? Math.random : seeded(number);
    this.map = { width: 800, height: 600 };
    this.birds = Array.from({ length: seats }, () => new Bird(this.anywhere()));
    this.coins = [this.anywhere(), this.anywhere(), this.anywhere()];
    this.wind = 0;
  }

  get over() {
    return this.birds.some((bird) => bird.coins >= WINNING);
  }

  anywhere() {
    const along = (side) => MARGIN + (side - 2 * MARGIN) * this.random();
    return { x: along(WIDTH), y: along(HEIGHT) };
  }

  play(actions) {
    this.birds.forEach((bird, seat) => bird.fly(actions[seat], this.wind));
    for (const bird of this.birds) for (const other of this.birds) bird.shoveFrom(other);
    this.coins = this.coins.map(({ x, y }) => {
      const coin = { x: x + DRIFT * this.wind * TICK, y: y + FALL * TICK };
      const bird = nearest(this.birds, coin);
      const caught = distance(bird, coin) < REACH;
      if (caught) bird.coins++;
      return caught || coin.y > HEIGHT ? this.anywhere() : coin;
    });
    if (this.random() < GUST_ODDS) this.wind = GUST * (2 * this.random() - 1);
  }

  // The game's own player.
  ownAction(seat) {
    const bird = this.birds[seat];
    const coin = nearest(this.coins, bird);
    return [Math.sign(coin.x - bird.x), Math.sign(coin.y - bird.y), 0];
  }

  state() {
    return {
      players: this.birds.map(({ x, y, vx, vy }) => [x, y, vx, vy]),
      private: this.birds.map(({ stamina }) => [stamina]),
      projectiles: this.coins.map(({ x, y }) => [x, y]),
      match: [this.wind],
      points: this.birds.map(({ coins }) => coins),
      over: this.over,
    };
  }
}

function nearest(things, to) {
  return things.reduce((best, each) => (distance(each, to) < distance(best, to) ? each : best));
}

const hello = {
  game: "magpies",
  rules_version: 1,
  tick_seconds: TICK,
  players: ["x", "y", "vx", "vy"],
  private: ["stamina"],
  projectiles: ["x", "y"],
  match: ["wind"],
  heads: ["fly_x", "fly_y", "dash"],
};
const create = (seats, number) => new Match(seats, number);
serve({ hello, create, seats: 2, mostSeats: 4 }, Number(process.argv[2] ?? 4100));
