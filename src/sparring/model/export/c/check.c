/* Plays samples.txt through the library, and holds its controls to Sparring's. Run it once on each
   system that you ship for. README.md says how to build it. */

#define _CRT_SECURE_NO_WARNINGS
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "sparring_bot.h"

#define ROUNDING 1e-3 /* of a control that is not whole, as a share of its size or of 1 */

static FILE *file;
static long decisions;

static void fail(const char *cause, const char *detail) {
    fprintf(stderr, "after %ld decisions: %s %s\n", decisions, cause, detail);
    exit(2);
}

static void check(int32_t code, const SparringBot *bot) {
    if (code != SPARRING_OK) fail(sparring_error(code), sparring_refused(bot));
}

static void *resize(void *memory, size_t size) {
    if (!(memory = realloc(memory, size + 1))) fail("there is not enough", "memory");
    return memory;
}

static void expect(const char *label) {
    char word[16];
    if (fscanf(file, "%15s", word) != 1 || strcmp(word, label)) fail("the samples lack", label);
}

static float read_number(void) {
    float number;
    if (fscanf(file, "%f", &number) != 1) fail("the samples lack", "a number");
    return number;
}

static int32_t read_count(void) {
    float count = read_number();
    if (!(count >= 0 && count <= 1e6f)) fail("the samples have", "a count out of range");
    return (int32_t)count;
}

/* Each of the state's structs is floats alone. */
static void *read_rows(const char *label, size_t size, float **rows, int32_t *count) {
    expect(label);
    int32_t found = read_count();
    if (!count && found != 1) fail("the samples must have one row of", label);
    if (count) *count = found;
    *rows = resize(*rows, size * (size_t)found);
    for (size_t i = 0; i < size * (size_t)found / sizeof(float); i++) (*rows)[i] = read_number();
    return *rows;
}

static int agrees(const char *name, double found, double rounding) {
    double expected = read_number(), size = expected < 0 ? -expected : expected;
    double allowed = rounding * (size > 1 ? size : 1);
    if (found >= expected - allowed && found <= expected + allowed) return 1;
    fprintf(stderr, "decision %ld: %s is %g, and should be %g\n", decisions, name, found, expected);
    return 0;
}

static int all_agree(const SparringControls *found) {
    int same = 1;
    expect("controls");
    $comparing
    return same;
}

int main(int count, char **arguments) {
    const char *path = count > 1 ? arguments[1] : "samples.txt";
    if (!(file = fopen(path, "r"))) fail("cannot open", path);
    SparringBot *bot = NULL;
    char *tiles = NULL;
    float *rows[4] = {NULL};
    long different = 0;
    clock_t spent = 0;
    unsigned long long seed;
    while (fscanf(file, " match %llu", &seed) == 1) {
        int32_t seats[SPARRING_MAX_PLAYERS];
        SparringMatch match = {.seed = seed, .seats = seats};
        match.players = read_count(), match.width = read_count(), match.height = read_count();
        match.rows = read_count(), match.columns = read_count();
        int32_t length = read_count();
        expect("seats");
        if ((match.seat_count = read_count()) > SPARRING_MAX_PLAYERS) check(SPARRING_BAD_SEATS, NULL);
        for (int32_t i = 0; i < match.seat_count; i++) seats[i] = read_count();
        size_t size, columns = (size_t)match.columns;
        match.tiles = tiles = resize(tiles, (size_t)match.rows * columns);
        for (size_t row = 0; row < (size_t)match.rows; row++) {
            expect("tiles");
            if (fgetc(file) != ' ' || fread(tiles + row * columns, 1, columns, file) != columns)
                fail("the samples lack", "a row of tiles");
        }
        check(sparring_size(&match, &size), NULL);
        check(sparring_start(bot = resize(bot, size), size, &match), NULL);

        for (int32_t step = 0; step < length; step++, decisions++) {
            SparringState state;
            $reading
            SparringControls controls[SPARRING_MAX_PLAYERS];
            clock_t began = clock();
            int32_t code = sparring_decide(bot, &state, controls, match.seat_count);
            spent += clock() - began;
            check(code, bot);
            int same = 1;
            for (int32_t i = 0; i < match.seat_count; i++) same &= all_agree(controls + i);
            different += !same;
        }
    }
    if (!feof(file) || !decisions) fail("the samples lack", "a match");
    printf("%ld of %ld decisions as in Sparring, %.1f microseconds each\n", decisions - different,
           decisions, 1e6 * (double)spent / CLOCKS_PER_SEC / (double)decisions);
    return different > 0;
}
