/* A bot for $game, from the state of a match to its controls.

       size_t size;
       sparring_size(&match, &size);
       SparringBot *bot = malloc(size);
       sparring_start(bot, size, &match);
       every SPARRING_DECISION_SECONDS: sparring_decide(bot, &state, controls, match.seat_count);
       free(bot);

   The library allocates nothing, and has no state but a bot's. Bots may run on different threads.
   A bot holds no pointer, so a copy of its bytes plays on as it would.
$notes*/

#ifndef SPARRING_BOT_H
#define SPARRING_BOT_H

#include <stddef.h>
#include <stdint.h>

#ifndef SPARRING_API
#define SPARRING_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

$constants

/* What each function returns. After an error, the bot is as it was. */
enum {
    SPARRING_OK,
    SPARRING_NULL_POINTER,
    SPARRING_BAD_MEMORY,   /* it is too small, or not aligned to 8 bytes */
    SPARRING_NOT_STARTED,
    SPARRING_BAD_PLAYERS,
    SPARRING_BAD_SEATS,
    SPARRING_BAD_MAP,
    SPARRING_BAD_COUNT,
    SPARRING_BAD_VALUE,    /* not a number, infinite, or beyond the limits of its field */
    SPARRING_BAD_STATE     /* the rules would index out of range, or a result is not finite */
};

typedef struct SparringBot SparringBot;

/* What holds for a whole match. The library keeps none of its pointers. */
typedef struct SparringMatch {
    uint64_t seed;         /* the same seed and states give the same controls */
    const int32_t *seats;  /* those that the bot plays, each from 0 to players - 1 */
    int32_t seat_count;
    int32_t players;       /* from SPARRING_MIN_PLAYERS to SPARRING_MAX_PLAYERS */
    int32_t width, height; /* in pixels, from SPARRING_MIN_SIDE to SPARRING_MAX_SIDE */
    const char *tiles;     /* rows * columns characters, row by row, if SPARRING_MAX_TILES > 0 */
    int32_t rows, columns; /* each from 1 to SPARRING_MAX_TILES, or 0 in a game with no tiles */
    int32_t likeliest;     /* 0 samples each action, as in training; 1 takes the likeliest */
} SparringMatch;

$structs

/* The bytes that a bot needs for this match. */
SPARRING_API int32_t sparring_size(const SparringMatch *match, size_t *size);

/* Makes a bot in `size` bytes at `bot`, which need no other release than their own. */
SPARRING_API int32_t sparring_start(SparringBot *bot, size_t size, const SparringMatch *match);

/* Forgets the match so far, for another with the same map and seats. */
SPARRING_API int32_t sparring_restart(SparringBot *bot);

/* Writes the controls of each of the bot's seats, in the order of `seats`. `count` is their number.
   Call it once for each decision, whether or not the seats can act, and hold them until the next. */
SPARRING_API int32_t sparring_decide(
    SparringBot *bot, const SparringState *state, SparringControls *controls, int32_t count);

/* Copies the log odds that the last decision chose from: SPARRING_LOGITS for each seat. */
SPARRING_API int32_t sparring_logits(const SparringBot *bot, float *logits, int32_t count);

/* A sentence for a code. */
SPARRING_API const char *sparring_error(int32_t code);

/* What the last decision refused, such as "players[1].x", or else "". */
SPARRING_API const char *sparring_refused(const SparringBot *bot);

#ifdef __cplusplus
}
#endif

#endif
