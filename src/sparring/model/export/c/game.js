// Sparring's own simulator of $game, for index.html to play in. Your game takes its place.

globalThis.Game = class Game {
  static about = $about;
  #exports;
  #table;
  #tensors = [];

  // One match after another. An opponent is a place in about.scripted, or -1 for none.
  static async start(seats, opponent) {
    const game = new Game();
    const bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
    game.#exports = (await WebAssembly.instantiate(bytes(Game.#wasm))).instance.exports;
    const packed = new Blob([bytes(Game.#memory)]).stream();
    const image = await new Response(packed.pipeThrough(new DecompressionStream("deflate"))).arrayBuffer();
    const { memory } = game.#exports;
    game.#table = 65536 * memory.grow(Math.ceil(image.byteLength / 65536));
    new Uint8Array(memory.buffer, game.#table).set(new Uint8Array(image));
    const words = new BigInt64Array(memory.buffer, game.#table);
    const kinds = { float32: Float32Array, int32: Int32Array, bool: Uint8Array };
    for (let at = 0; at < Game.about.buffers; at++) words[Game.about.words * at] += BigInt(game.#table);
    for (const [name, [offset, dtype, length]] of Object.entries(Game.about.tensors)) {
      game.#tensors[name] = new kinds[dtype](memory.buffer, game.#table + offset, length);
    }
    game.#tensors.drivers.fill(opponent);
    for (const seat of seats) game.#tensors.drivers[seat] = -1;
    game.step([], []);
    return game;
  }

  get map() {
    return Game.about.maps[this.#tensors.map_ids[0]];
  }

  canAct(seat) {
    const { length } = Game.about.heads;
    return this.#tensors.masks.subarray(seat * length, (seat + 1) * length).includes(1);
  }

  get state() {
    const state = {};
    for (const { name, single, members } of SparringBot.about.groups) {
      const [tensor, rows, width, column] = Game.about.groups[name];
      const read = (_, row) => {
        let at = row * width + column;
        const next = () => this.#tensors[tensor][at++];
        const value = (count) => (count === null ? next() : Array.from({ length: count }, next));
        return Object.fromEntries(members.map(([member, count]) => [member, value(count)]));
      };
      state[name] = single ? read(null, 0) : Array.from({ length: rows }, read);
    }
    return state;
  }

  // Plays one decision. If that ends the match, the next has begun.
  step(seats, controls) {
    const { actions, ended, kills, results } = this.#tensors;
    const { heads } = Game.about;
    seats.forEach((seat, at) => actions.set(heads.map((head) => controls[at][head]), seat * heads.length));
    if (this.#exports.step(this.#table)) throw new Error("a rule of the game indexed out of range");
    return { over: ended[0] !== 0, points: [...kills], results: [...results] };
  }

  static #wasm = "$wasm";
  static #memory = "$memory";
};
