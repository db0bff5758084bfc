/* One decision of the bot. README.md says how to build it. */

#include <stdio.h>
#include <stdlib.h>

#include "sparring_bot.h"

static void check(int32_t code, const SparringBot *bot) {
    if (code == SPARRING_OK) return;
    fprintf(stderr, "%s %s\n", sparring_error(code), sparring_refused(bot));
    exit(1);
}

int main(void) {
    /* When a match begins: */
    int32_t seat = 0;
    SparringMatch match = {.seed = 1, .seats = &seat, .seat_count = 1};
    $setting

    size_t size;
    check(sparring_size(&match, &size), NULL);
    SparringBot *bot = malloc(size);
    check(sparring_start(bot, size, &match), NULL);

    /* Every SPARRING_DECISION_SECONDS, from your game's own state: */
    SparringState state = {0};
    $filling

    SparringControls controls;
    check(sparring_decide(bot, &state, &controls, 1), bot);
    $printing

    free(bot);
    return 0;
}
