// The seat that this tab holds in a room. It outlasts a reload, and a visit to another view.

import { connect, read } from "./api.js";
import { clock, fill, h, poll } from "./dom.js";

export const LEAVE = "leave"; // said on a room's screen
const AWAY_SECONDS = 120; // for which the server keeps the seat of a page that has gone

export const heldSeat = () => JSON.parse(sessionStorage.getItem("seat"));
export const holdSeat = (seat) => sessionStorage.setItem("seat", JSON.stringify(seat));
export const forgetSeat = () => sessionStorage.removeItem("seat");

const secondsLeft = () => AWAY_SECONDS - (Date.now() - heldSeat()?.leftAt) / 1000;

export const hasSeatIn = (code) => heldSeat()?.roomCode === code.toUpperCase() && secondsLeft() > 0;

/** From outside the room. The server keeps it all the same, for another tab that is using it. */
export function giveUpSeat() {
  const seat = heldSeat();
  if (!seat) return;
  forgetSeat();
  const screen = connect(`/page/rooms/${seat.roomId}/screen`, AbortSignal.timeout(5000), () => {});
  screen.onopen = () => [seat.playerToken, LEAVE].forEach((text) => screen.send(text));
}

/** Says, above any other view, for how long the seat is kept, or that it is gone. */
export function showSeat(signal) {
  const [bar, time] = [document.getElementById("seat"), h("b")];
  function update() {
    if (secondsLeft() > 0) time.textContent = clock(secondsLeft());
    else fill(bar);
  }
  const leave = h("button", { onclick: () => (giveUpSeat(), update()) }, "Give it up");
  const back = h("a", { href: "#/room" }, "Back to the room");
  fill(bar, h("span", {}, "Your seat is kept for ", time), back, leave);
  update();
  const timer = setInterval(update, 500);
  signal.addEventListener("abort", () => (clearInterval(timer), fill(bar)));

  poll(signal, 2, async () => {
    if (!(secondsLeft() > 0)) return;
    const { roomId, playerToken: token } = heldSeat();
    await read(`/api/rooms/${roomId}/stats`, { token, signal, quiet: true }).catch((error) => {
      if (![403, 404].includes(error.status) || heldSeat()?.playerToken !== token) return;
      forgetSeat();
      clearInterval(timer);
      fill(bar, error.message);
    });
  });
}
