// A bot for $game, with its WebAssembly inside, so that a page needs no server to load it.
//
//     const bot = await SparringBot.start({ players, seats, width, height, tiles, seed });
//     const [controls] = bot.decide({ players: [{ x, y, ... }, ...], ... });
//
// The names are those of sparring_bot.h. `tiles` is a string for each row, and a field that is left
// out is 0. Whatever the library refuses is thrown as an Error.

globalThis.SparringBot = class SparringBot {
  static about = $about;
  static #module;
  #library;
  #seats;
  #bot;
  #room;

  static async start({ players, seats, width, height, tiles = [], seed = 0, likeliest = false }) {
    SparringBot.#module ??= WebAssembly.compile(
      Uint8Array.from(atob(SparringBot.#wasm), (letter) => letter.charCodeAt(0)),
    );
    if (![players, width, height, ...seats].every((number) => number === (number | 0))) {
      throw new Error("players, seats, width and height must be whole numbers");
    }
    if (tiles.some((row) => row.length !== tiles[0].length)) {
      throw new Error("the rows of tiles must have one length");
    }
    const bot = new SparringBot();
    const library = (bot.#library = (await WebAssembly.instantiate(await SparringBot.#module)).exports);
    const text = tiles.join("");
    const match = bot.#allocate(64 + 4 * seats.length + text.length);
    const [size, listed, map] = [match + 56, match + 64, match + 64 + 4 * seats.length];
    const { buffer } = library.memory;
    new BigUint64Array(buffer, match, 1)[0] = BigInt(seed);
    new Int32Array(buffer, match + 8).set([
      ...[listed, seats.length, players, width, height],
      ...[map, tiles.length, tiles[0]?.length ?? 0, likeliest ? 1 : 0],
    ]);
    new Int32Array(buffer, listed).set(seats);
    const codes = Array.from(text, (tile) => tile.charCodeAt(0));
    new Uint8Array(buffer, map).set(codes.map((code) => (code > 255 ? 0 : code)));
    bot.#check(library.sparring_size(match, size));
    const [bytes] = new Uint32Array(buffer, size, 1);
    bot.#bot = bot.#allocate(bytes);
    bot.#check(library.sparring_start(bot.#bot, bytes, match));
    bot.#seats = seats.length;
    bot.#room = library.memory.buffer.byteLength;
    return bot;
  }

  // The controls of each of the bot's seats. Call it every about.decisionSeconds.
  decide(state) {
    const { groups, controls } = SparringBot.about;
    const numbers = [];
    const struct = [];
    const output = this.#room + 32;
    const input = output + 4 * controls.length * this.#seats;
    for (const { name, single, members } of groups) {
      const rows = single ? [state[name] ?? {}] : (state[name] ?? []);
      struct.push(input + 4 * numbers.length, ...(single ? [] : [rows.length]));
      for (const row of rows) {
        for (const [member, count] of members) {
          const given = Object.hasOwn(row, member) ? row[member] : undefined;
          if (count === null) numbers.push(given ?? 0);
          else if (given === undefined) numbers.push(...Array(count).fill(0));
          else if (given.length === count) numbers.push(...given);
          else throw new Error(`${name}: ${member} must have ${count} numbers`);
        }
      }
    }
    const lacking = input + 4 * numbers.length - this.#library.memory.buffer.byteLength;
    if (lacking > 0) this.#allocate(lacking);
    const { buffer } = this.#library.memory;
    new Int32Array(buffer, this.#room).set(struct);
    new Float32Array(buffer, input).set(numbers);
    this.#check(this.#library.sparring_decide(this.#bot, this.#room, output, this.#seats));
    const [wholes, floats] = [new Int32Array(buffer, output), new Float32Array(buffer, output)];
    return Array.from({ length: this.#seats }, (_, seat) =>
      Object.fromEntries(
        controls.map(([name, whole], at) => [name, (whole ? wholes : floats)[seat * controls.length + at]]),
      ),
    );
  }

  // Forgets the match so far, for another with the same map and seats.
  restart() {
    this.#check(this.#library.sparring_restart(this.#bot));
  }

  #allocate(bytes) {
    return 65536 * this.#library.memory.grow(Math.ceil(bytes / 65536));
  }

  #check(code) {
    if (code === 0) return;
    const refused = this.#text(this.#library.sparring_refused(this.#bot ?? 0));
    throw new Error(this.#text(this.#library.sparring_error(code)) + (refused && `: ${refused}`));
  }

  #text(address) {
    const bytes = new Uint8Array(this.#library.memory.buffer, address);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  static #wasm = "$wasm";
};

if (typeof module === "object") module.exports = globalThis.SparringBot;
