// A room's scoreboard, on which a bot has its level and its way out.

import { botChoices, botRoutes } from "./bots.js";
import { action, agentSelect, card, complain, dot, fill, h, live, poll } from "./dom.js";

const BOT_NAMES = ["Ash", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Larch", "Oak", "Rowan", "Yew"];

export class Roster {
  #agents = [];
  #bots = [];
  #scores = new Map();
  calling = false;

  constructor(seat, players, backToGame, signal) {
    Object.assign(this, { seat, players, backToGame, signal, routes: botRoutes(seat) });
    const [list, watching] = [h("ul.players"), h("p.note")];
    // Scores change in place, since rebuilding a row would close its open list of levels.
    this.showRows = live(list, (rows) => {
      this.#scores.clear();
      return rows.map((row) => this.#row(row));
    });
    this.showWatchers = live(
      watching,
      (names) => names.length > 0 && `Watching: ${names.join(", ")}`,
    );
    this.adder = h("div.row", {}, h("span.note", {}, "The bots are warming up…"));
    this.element = card("Players", list, watching, this.adder);
    this.#offer(true);
  }

  show({ players, spectators }) {
    const rows = players.map(({ id, name, colour }) => {
      const bot = this.#bots.find((each) => each.player_id === id);
      const shown = bot && this.#agents.length > 0;
      return {
        id,
        name,
        colour,
        bot: shown && { id: bot.bot_id, agent: bot.level ?? bot.model_id },
      };
    });
    this.showRows(rows);
    this.showWatchers(spectators);
    for (const { id, kills, deaths } of players) this.#scores.get(id)([kills, deaths]);
  }

  async add(agent) {
    const taken = this.players().map((player) => player.name);
    const name = BOT_NAMES.find((each) => !taken.includes(each)) ?? `Bot ${taken.length}`;
    this.calling = true;
    await this.routes.add(agent, name).finally(() => (this.calling = false));
    await this.#refresh();
  }

  async #refresh() {
    this.#bots = await this.routes.list(this.signal);
  }

  async #offer(quiet) {
    try {
      this.#agents = await botChoices({ signal: this.signal, quiet });
      await poll(this.signal, 2, () => this.#refresh());
    } catch (error) {
      const again = h(
        "button",
        { onclick: () => this.#offer(false) },
        error.status === 401 ? "Enter it" : "Retry",
      );
      const words = error.status === 401 ? "Bots need the server's secret." : error.message;
      return fill(this.adder, h("span.note", {}, words), again);
    }
    const choice = agentSelect(this.#agents, { ariaLabel: "Bot to add" });
    const onclick = action((event) => (this.backToGame(event), this.add(this.#chosen(choice))));
    fill(this.adder, choice, h("button.primary", { onclick }, "Add bot"));
  }

  #chosen = (select) => this.#agents.find((agent) => agent.name === select.value);

  #row({ id, name, colour, bot }) {
    const score = h("span.score");
    const spell = (count, word) => [h("b", {}, count), ` ${word}${count === 1 ? "" : "s"} `];
    this.#scores.set(
      id,
      live(score, ([kills, deaths]) => [spell(kills, "kill"), spell(deaths, "death")]),
    );
    const you = id === this.seat.playerId && h("span.badge", {}, "you");
    const row = h("li", {}, dot(colour), h("span.name", {}, name), you, score);
    if (!bot) return row;
    const level = agentSelect(this.#agents, {
      id: `level-${id}`,
      ariaLabel: `Level of ${name}`,
      value: bot.agent,
    });
    level.onchange = () =>
      this.routes.change(bot.id, this.#chosen(level)).catch((error) => {
        level.value = bot.agent;
        complain(error);
      });
    const onclick = action((event) => (this.backToGame(event), this.routes.remove(bot.id)));
    const remove = h(
      "button",
      { id: `remove-${id}`, ariaLabel: `Remove ${name}`, onclick },
      "Remove",
    );
    row.append(h("div.row", {}, level, remove));
    return row;
  }
}
