/* The library's functions: its checks, its memory, and the way from a state to controls. */

#include "platform.h"

#define SPARRING_API EXPORTED
#include "sparring_bot.h"

#include "layers.h"

#define STARTED 0x53504152

/* A row of the table that rules are given. Until it is placed, `address` is an element's size. */
typedef struct { int64_t address, shape[7]; } Buffer;
typedef struct { const char *name; float low, high; int whole; } Field;
typedef struct { const char *name; int buffer, column, count; const Field *fields; } Group;
typedef struct { int size, continuous; float low, high; } Head;
typedef struct { const float *tokens_, *edges_, *private_, *token_, *players_, *projectiles_; } Parts;

static int32_t take(SparringBot *, const Buffer *, const Group *, const void *, int64_t, int64_t, int64_t);

#define AT(type, buffer) ((type *)(uintptr_t)table[buffer].address)
#include "generated.h"

struct SparringBot {
    uint64_t seed;
    int64_t clock;
    int32_t started, players, width, height, rows, columns, likeliest, remembers;
    int32_t seat_count, seats[SPARRING_MAX_PLAYERS];
    char refused[128];
};

static int64_t count_of(const Buffer *buffer) {
    int64_t count = 1;
    for (int axis = 0; axis < 7; axis++) count *= buffer->shape[axis];
    return count;
}

/* Places the buffers after the bot, and returns the size of it all. */
static int64_t lay_out(const SparringBot *bot, Buffer *table) {
    int64_t size = (sizeof *bot + 15) & ~(size_t)15;
    describe(table, bot->players, bot->seat_count, bot->width, bot->height, bot->rows, bot->columns);
    for (Buffer *buffer = table; buffer < table + BUFFERS; buffer++) {
        int64_t bytes = buffer->address * count_of(buffer);
        buffer->address = (int64_t)((uintptr_t)bot + (uintptr_t)size);
        size += (bytes + 15) & ~15;
    }
    return size;
}

static void wipe(const Buffer *table, int buffer) {
    __builtin_memset(AT(float, buffer), 0, sizeof(float) * (size_t)count_of(table + buffer));
}

static int32_t check_bot(const SparringBot *bot) {
    if (!bot) return SPARRING_NULL_POINTER;
    if ((uintptr_t)bot % 8) return SPARRING_BAD_MEMORY;
    return bot->started == STARTED ? SPARRING_OK : SPARRING_NOT_STARTED;
}

static int within(int64_t value, int64_t low, int64_t high) { return low <= value && value <= high; }

static int32_t read_match(const SparringMatch *match, SparringBot *bot) {
    if (!match || !match->seats) return SPARRING_NULL_POINTER;
    if (!within(match->players, SPARRING_MIN_PLAYERS, SPARRING_MAX_PLAYERS)) return SPARRING_BAD_PLAYERS;
    if (!within(match->seat_count, 1, match->players)) return SPARRING_BAD_SEATS;
    *bot = (SparringBot){
        match->seed, 0, 0, match->players, match->width, match->height, match->rows, match->columns,
        match->likeliest || LIKELIEST, 0, match->seat_count};
    for (int i = 0; i < match->seat_count; i++) {
        bot->seats[i] = match->seats[i];
        if (!within(bot->seats[i], 0, match->players - 1)) return SPARRING_BAD_SEATS;
        for (int earlier = 0; earlier < i; earlier++)
            if (bot->seats[earlier] == bot->seats[i]) return SPARRING_BAD_SEATS;
    }
    int tiled = SPARRING_MAX_TILES > 0;
    if (!within(match->width, SPARRING_MIN_SIDE, SPARRING_MAX_SIDE) ||
        !within(match->height, SPARRING_MIN_SIDE, SPARRING_MAX_SIDE) ||
        !within(match->rows, tiled, SPARRING_MAX_TILES) ||
        !within(match->columns, tiled, SPARRING_MAX_TILES))
        return SPARRING_BAD_MAP;
    if (TILE_PIXELS && (match->width != TILE_PIXELS * match->columns ||
                        match->height != TILE_PIXELS * match->rows))
        return SPARRING_BAD_MAP;
    if (tiled && !match->tiles) return SPARRING_NULL_POINTER;
    for (int i = 0; i < match->rows * match->columns; i++) /* it stops at the end of a short string */
        if (!IS_TILE[(uint8_t)match->tiles[i]]) return SPARRING_BAD_MAP;
    return SPARRING_OK;
}

int32_t sparring_size(const SparringMatch *match, size_t *size) {
    SparringBot bot;
    Buffer table[BUFFERS];
    int32_t error = size ? read_match(match, &bot) : SPARRING_NULL_POINTER;
    if (size) *size = error ? 0 : (size_t)lay_out(&bot, table);
    return error;
}

int32_t sparring_start(SparringBot *bot, size_t size, const SparringMatch *match) {
    size_t needed;
    Buffer table[BUFFERS];
    int32_t error = sparring_size(match, &needed);
    if (error || !bot) return error ? error : SPARRING_NULL_POINTER;
    if (size < needed || (uintptr_t)bot % 8) return SPARRING_BAD_MEMORY;
    __builtin_memset(bot, 0, needed);
    read_match(match, bot);
    lay_out(bot, table);
    AT(float, B_SIZES)[0] = (float)bot->width, AT(float, B_SIZES)[1] = (float)bot->height;
    for (int seat = 0; seat < bot->players; seat++)
        AT(int32_t, B_TEAMS)[seat] = TEAMS[bot->players - SPARRING_MIN_PLAYERS][seat];
    for (int i = 0; i < bot->rows * bot->columns; i++) AT(char, B_TILES)[i] = match->tiles[i];
    if (prepare((int64_t)(uintptr_t)table)) return SPARRING_BAD_MAP;
    bot->started = STARTED;
    return SPARRING_OK;
}

int32_t sparring_restart(SparringBot *bot) {
    Buffer table[BUFFERS];
    int32_t error = check_bot(bot);
    if (error) return error;
    lay_out(bot, table);
    wipe(table, B_MEMORY), wipe(table, B_PRIVATE);
    bot->remembers = 0;
    return SPARRING_OK;
}

/* Notes what is wrong: a group, or one of its fields, or a field in one of its rows. */
static int32_t refuse(SparringBot *bot, int32_t code, const char *group, int row, const char *field) {
    char *to = bot->refused, *end = to + sizeof bot->refused - 1;
    while (*group) *to++ = *group++;
    if (row >= 0) {
        *to++ = '[';
        for (int unit = 1000000000; unit; unit /= 10)
            if (row >= unit || unit == 1) *to++ = (char)('0' + row / unit % 10);
        *to++ = ']';
    }
    if (field) *to++ = '.';
    while (field && *field && to < end) *to++ = *field++;
    *to = 0;
    return code;
}

/* Copies `count` of the host's structs, which must be from `least` to `most`, into the state. */
static int32_t take(
    SparringBot *bot, const Buffer *table, const Group *group, const void *structs, int64_t count,
    int64_t least, int64_t most) {
    if (!within(count, least, most)) return refuse(bot, SPARRING_BAD_COUNT, group->name, -1, 0);
    if (count && !structs) return refuse(bot, SPARRING_NULL_POINTER, group->name, -1, 0);
    const float *from = structs;
    for (int row = 0; row < most; row++) {
        float *to = AT(float, group->buffer) + row * table[group->buffer].shape[2] + group->column;
        for (int i = 0; i < group->count; i++) {
            const Field *field = group->fields + i;
            float value = to[i] = row < count ? *from++ : 0;
            int fits = value >= field->low && value <= field->high;
            if (row < count && (!fits || (field->whole && value != __builtin_floorf(value))))
                return refuse(bot, SPARRING_BAD_VALUE, group->name, row, field->name);
        }
    }
    return SPARRING_OK;
}

/* As a seat that is run alone sees them: a row is its edge and its token, or zeros if absent. */
static int gather(float *rows, const float *edges, const float *tokens, int count, int token) {
    for (int row = 0; row < count; row++, edges += EDGE)
        for (int i = 0; i < EDGE + token; i++)
            rows[row * (EDGE + token) + i] =
                edges[0] == 0 ? 0 : i < EDGE ? edges[i] : tokens[row * token + i - EDGE];
    return all_finite(rows, count * (EDGE + token));
}

/* Writes each seat's logits and the next memory, and returns whether all of it is finite. */
static int think(const SparringBot *bot, const Buffer *table) {
    int players = bot->players, edges = (players + SEEN) * EDGE, finite = 1;
    int remembered = (int)count_of(table + B_MEMORY);
    float *memory = AT(float, B_NEXT_MEMORY), *room = AT(float, B_ROOM);
    const float *tokens = AT(float, B_TOKENS), *found = 0;
    Parts all = {tokens, AT(float, B_EDGES), AT(float, B_PRIVATE_FEATURES)};
    copy_rows(memory, 0, AT(float, B_MEMORY), 0, 1, remembered);
    if (SHARED_PASS) {
        if (!all_finite(tokens, players * TOKEN) || !all_finite(all.edges_, players * edges)) return 0;
        found = network(players, &all, memory, room);
    }
    for (int i = 0; i < bot->seat_count; i++) {
        int seat = bot->seats[i];
        const float *private = all.private_ + seat * PRIVATE, *own = all.edges_ + seat * edges;
        finite &= all_finite(private, PRIVATE) & all_finite(tokens + seat * TOKEN, TOKEN);
        if (!SHARED_PASS) {
            float *seen = AT(float, B_SEEN), *flying = seen + players * (EDGE + TOKEN);
            finite &= gather(seen, own, tokens, players, TOKEN);
            finite &= gather(flying, own + players * EDGE, 0, SEEN, 0);
            Parts parts = {0, 0, private, tokens + seat * TOKEN, seen, flying};
            found = network(players, &parts, memory + i * MEMORY, room);
        }
        float *logits = AT(float, B_NEXT_LOGITS) + i * SPARRING_LOGITS;
        copy_rows(logits, 0, found + SHARED_PASS * seat * SPARRING_LOGITS, 0, 1, SPARRING_LOGITS);
        finite &= all_finite(logits, SPARRING_LOGITS);
    }
    return finite && all_finite(memory, remembered);
}

/* A level with a reaction delay chooses from the logits of so many decisions ago. */
static void remember(SparringBot *bot, const Buffer *table) {
    int width = bot->seat_count * SPARRING_LOGITS, delay = SPARRING_DELAY_DECISIONS;
    float *queue = AT(float, B_QUEUE);
    copy_rows(AT(float, B_MEMORY), 0, AT(float, B_NEXT_MEMORY), 0, 1, (int)count_of(table + B_MEMORY));
    copy_rows(queue, width, queue + width, width, delay, width);
    int first = bot->remembers ? delay : 0;
    copy_rows(queue + first * width, width, AT(float, B_NEXT_LOGITS), 0, delay + 1 - first, width);
    bot->remembers = 1;
}

static float choose(const Head *head, const float *logits, float even, int likeliest) {
    if (head->continuous) {
        float half = (head->high - head->low) / 2, value = head->low + half + half * logits[0];
        float deviation = exp_of(MIN(MAX(logits[1], LEAST_DEVIATION), MOST_DEVIATION));
        if (!likeliest) value += half * deviation * (float)normal_at(MAX(even, 0x1p-25f));
        return MIN(MAX(value, head->low), head->high);
    }
    float shares[SPARRING_LOGITS], bound = even * odds(shares, logits, head->size), below = 0;
    int choice = 0;
    for (int i = 1; i < head->size; i++) {
        below += shares[i - 1];
        if (likeliest ? logits[i] > logits[choice] : below <= bound && shares[i] > 0) choice = i;
    }
    return (float)choice;
}

int32_t sparring_decide(
    SparringBot *bot, const SparringState *state, SparringControls *controls, int32_t count) {
    Buffer table[BUFFERS];
    int64_t address = (int64_t)(uintptr_t)table;
    int32_t error = check_bot(bot);
    if (error) return error;
    bot->refused[0] = 0;
    if (!state || !controls) return refuse(bot, SPARRING_NULL_POINTER, state ? "controls" : "state", -1, 0);
    if (count != bot->seat_count) return refuse(bot, SPARRING_BAD_COUNT, "controls", -1, 0);
    lay_out(bot, table);
    if ((error = take_state(bot, table, state))) return error;
    if (rule_observe(address)) return refuse(bot, SPARRING_BAD_STATE, "an index", -1, 0);
    if (!think(bot, table)) return refuse(bot, SPARRING_BAD_STATE, "a feature", -1, 0);
    remember(bot, table);

    AT(int64_t, B_CLOCK)[0] = (int64_t)bot->seed, AT(int64_t, B_CLOCK)[1] = bot->clock++;
    rule_draw(address);
    for (int i = 0; i < count; i++) {
        const float *logits = AT(float, B_QUEUE) + i * SPARRING_LOGITS;
        for (int head = 0; head < HEAD_COUNT; logits += HEADS[head++].size) {
            int at = bot->seats[i] * HEAD_COUNT + head;
            float value = choose(HEADS + head, logits, AT(float, B_DRAWS)[at], bot->likeliest);
            AT(Action, B_ACTIONS)[at] = (Action)value;
        }
    }
    if (control(address)) return refuse(bot, SPARRING_BAD_STATE, "an index", -1, 0);
    for (int i = 0; i < count; i++) {
        int seat = bot->seats[i];
        write_controls(controls + i, table, seat);
        controls[i].can_act = 0;
        for (int head = 0; head < HEAD_COUNT; head++)
            controls[i].can_act |= AT(uint8_t, B_MASKS)[seat * HEAD_COUNT + head];
    }
    return SPARRING_OK;
}

int32_t sparring_logits(const SparringBot *bot, float *logits, int32_t count) {
    Buffer table[BUFFERS];
    int32_t error = logits ? check_bot(bot) : SPARRING_NULL_POINTER;
    if (error) return error;
    if (count != bot->seat_count * SPARRING_LOGITS) return SPARRING_BAD_COUNT;
    lay_out(bot, table);
    copy_rows(logits, 0, AT(float, B_QUEUE), 0, 1, count);
    return SPARRING_OK;
}

const char *sparring_error(int32_t code) {
    switch (code) {
    case SPARRING_OK: return "no error";
    case SPARRING_NULL_POINTER: return "a pointer is null";
    case SPARRING_BAD_MEMORY: return "the bot's memory is too small, or not aligned to 8 bytes";
    case SPARRING_NOT_STARTED: return "the bot was not started";
    case SPARRING_BAD_PLAYERS: return "the game cannot have that many players";
    case SPARRING_BAD_SEATS: return "the seats must be one or more, different, and below players";
    case SPARRING_BAD_MAP: return "the map's size, or one of its tiles, is not one that the game has";
    case SPARRING_BAD_COUNT: return "a count is not one that this match can have";
    case SPARRING_BAD_VALUE: return "a value is not a number within the limits of its field";
    case SPARRING_BAD_STATE: return "the game's rules cannot work with this state";
    default: return "there is no such code";
    }
}

const char *sparring_refused(const SparringBot *bot) { return check_bot(bot) ? "" : bot->refused; }
