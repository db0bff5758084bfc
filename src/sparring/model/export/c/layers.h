/* The network's layers, and the mathematics under them.

   Nothing here calls a C library or fuses a multiply with an add, so every processor rounds alike. */

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define LOG_TWO 0.6931471805599453
#define LEAST_LOG_DECAY ((float)(-48 * LOG_TWO)) /* spares the processor subnormal numbers */
#define BLOCK 32

typedef float Four __attribute__((vector_size(16), aligned(4)));

static inline float exp_of(float x) {
    float within = MIN(MAX(x, -80.0f), 80.0f);
    float doublings = __builtin_floorf(within * (float)(1 / LOG_TWO) + 0.5f);
    float r = within - doublings * 0.693359375f + doublings * 2.12194440e-4f;
    float series = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    series = 1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * series)));
    union { int32_t bits; float value; } scale = {((int32_t)doublings + 127) << 23};
    return x < -80 ? 0 : series * scale.value;
}

static double log_of(double x) {
    union { double value; int64_t bits; } number = {x};
    int64_t doublings = (number.bits - 0x3FE6A09E667F3BCD) >> 52; /* leaves root 1/2 to root 2 */
    number.bits -= doublings * ((int64_t)1 << 52);
    double ratio = (number.value - 1) / (number.value + 1), series = 0;
    for (int odd = 13; odd > 0; odd -= 2) series = series * ratio * ratio + 1.0 / odd;
    return (double)doublings * LOG_TWO + 2 * ratio * series;
}

static inline float relu_of(float x) { return x < 0 ? 0 : x; }
static inline float sign_of(float x) { return (float)((x > 0) - (x < 0)); }
static inline float sigmoid_of(float x) { return 1 / (1 + exp_of(-x)); }
static inline float silu_of(float x) { return x / (1 + exp_of(-x)); }
static inline float tanh_of(float x) { return 2 * sigmoid_of(2 * x) - 1; }
static inline float softplus_of(float x) { return x > 20 ? x : (float)log_of(1.0 + exp_of(x)); }

static inline float gelu_of(float x) { /* with erfc from Abramowitz and Stegun, 7.1.26 */
    float z = __builtin_fabsf(x) * 0.70710678f, t = 1 / (1 + 0.3275911f * z);
    float series = 1.421413741f + t * (-1.453152027f + t * 1.061405429f);
    float tail = 0.5f * t * (0.254829592f + t * (-0.284496736f + t * series)) * exp_of(-z * z);
    return x * (x < 0 ? tail : 1 - tail);
}

/* The normal distribution's quantile, by Newton's method on the series of its integral. */
static double normal_at(double share) {
    double tail = MIN(share, 1 - share), t = __builtin_sqrt(-2 * log_of(tail));
    double x = t - (2.30753 + 0.27061 * t) / (1 + t * (0.99229 + 0.04481 * t));
    for (int step = 0; step < 3; step++) {
        double odd = x, integral = 0, even = 1, growth = 0; /* growth is exp(x * x / 2) */
        for (int n = 1; n < 80; n++) {
            integral += odd, odd *= x * x / (2 * n + 1);
            growth += even, even *= x * x / (2 * n);
        }
        x += (0.5 - tail) * 2.5066282746310002 * growth - integral;
    }
    return share < 0.5 ? -x : x;
}

static int all_finite(const float *x, int count) {
    int finite = 1;
    for (int i = 0; i < count; i++) finite &= __builtin_fabsf(x[i]) < __builtin_inff();
    return finite;
}

static inline float dot(const float *a, const float *b, int count) {
    Four sums = {0};
    int i = 0;
    for (; i + 4 <= count; i += 4) sums += *(const Four *)(a + i) * *(const Four *)(b + i);
    float sum = sums[0] + sums[1] + sums[2] + sums[3];
    for (; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static inline void add_scaled(float *restrict y, const float *x, float scale, int count) {
    for (int i = 0; i < count; i++) y[i] += scale * x[i];
}

static void copy_rows(float *y, int y_step, const float *x, int x_step, int rows, int width) {
    for (int row = 0; row < rows; row++)
        for (int i = 0; i < width; i++) y[row * y_step + i] = x[row * x_step + i];
}

/* `weights` has, for each BLOCK of outputs, their biases and then their weights for each input. */
__attribute__((noinline)) static void linear(
    float *y, const float *x, const float *weights, int rows, int inputs, int outputs) {
    for (int first = 0; first < outputs; first += BLOCK, weights += (1 + inputs) * BLOCK)
        for (int row = 0; row < rows; row++) {
            const Four *next = (const Four *)weights;
            Four sums[BLOCK / 4];
            for (int part = 0; part < BLOCK / 4; part++) sums[part] = *next++;
            for (int i = 0; i < inputs; i++) {
                float input = x[row * inputs + i];
                for (int part = 0; part < BLOCK / 4; part++) sums[part] += input * *next++;
            }
            Four found[BLOCK / 4];
            for (int part = 0; part < BLOCK / 4; part++) found[part] = sums[part];
            copy_rows(y + row * outputs + first, 0, (float *)found, 0, 1, MIN(BLOCK, outputs - first));
        }
}

static void layer_norm(
    float *y, const float *x, const float *scale, const float *shift, int rows, int width, float eps) {
    for (int row = 0; row < rows; row++, x += width, y += width) {
        float sum = 0;
        for (int i = 0; i < width; i++) sum += x[i];
        for (int i = 0; i < width; i++) y[i] = x[i] - sum / width;
        float spread = 1 / __builtin_sqrtf(dot(y, y, width) / width + eps);
        for (int i = 0; i < width; i++) y[i] = y[i] * spread * scale[i] + shift[i];
    }
}

static void largest(float *y, const float *x, int rows, int count, int width) {
    for (int row = 0; row < rows; row++, y += width)
        for (int each = 0; each < count; each++, x += width)
            for (int i = 0; i < width; i++) y[i] = each && y[i] > x[i] ? y[i] : x[i];
}

/* Turns scores into odds, of which the largest is 1, and returns their sum. */
static float odds(float *y, const float *scores, int count) {
    float most = scores[0], sum = 0;
    for (int i = 1; i < count; i++) most = MAX(most, scores[i]);
    for (int i = 0; i < count; i++) y[i] = exp_of(scores[i] - most);
    for (int i = 0; i < count; i++) sum += y[i];
    return sum;
}

/* All between the two projections. It advances `conv` and `ssm`, and spoils `projected`. */
static void mamba2(
    float *restrict y, float *restrict projected, float *restrict conv, float *restrict ssm,
    const float *weights, int rows, int inner, int heads, int size, int taps, float eps) {
    int channels = inner + 2 * size, head_size = inner / heads;
    const float *bias = weights, *tap = bias + channels, *dt_bias = tap + taps * channels;
    const float *rate = dt_bias + heads, *skip = rate + heads;
    for (int row = 0; row < rows; row++) {
        float *gate = projected, *x = gate + inner, *b = x + inner, *c = b + size, *dt = c + size;
        for (int i = 0; i < channels; i++) {
            float sum = bias[i];
            for (int k = 0; k < taps - 1; k++) {
                sum += conv[k * channels + i] * tap[k * channels + i];
                conv[k * channels + i] = k < taps - 2 ? conv[(k + 1) * channels + i] : x[i];
            }
            x[i] = sum + x[i] * tap[(taps - 1) * channels + i];
        }
        for (int i = 0; i < inner + channels; i++) projected[i] = silu_of(projected[i]);
        for (int head = 0; head < heads; head++) {
            int first = head * head_size, last = first + head_size;
            float step = softplus_of(dt[head] + dt_bias[head]);
            float decay = exp_of(MAX(step * rate[head], LEAST_LOG_DECAY));
            for (int i = first; i < last; i++) y[i] = skip[head] * x[i];
            for (int n = 0; n < size; n++)
                for (int i = first; i < last; i++) {
                    ssm[n * inner + i] = ssm[n * inner + i] * decay + b[n] * step * x[i];
                    y[i] += c[n] * ssm[n * inner + i];
                }
        }
        for (int i = 0; i < inner; i++) y[i] *= gate[i];
        float spread = 1 / __builtin_sqrtf(dot(y, y, inner) / inner + eps);
        for (int i = 0; i < inner; i++) y[i] *= spread;
        y += inner, projected += inner + channels + heads;
        conv += (taps - 1) * channels, ssm += size * inner;
    }
}

/* Each seat has `count` edges, of which the first lead to the seats. */
static void attend(
    float *y, float *scores, const float *qkv, const float *edges, const float *features,
    const float *bias, int seats, int count, int inner, int width, int feature_count, int heads,
    float absent) {
    int size = inner / heads, share = width / heads;
    float scale = 1 / __builtin_sqrtf((float)size);
    for (int seat = 0; seat < seats; seat++) {
        for (int i = 0; i < inner + width; i++) y[i] = 0;
        for (int head = 0; head < heads; head++) {
            const float *query = qkv + seat * 3 * inner + head * size;
            const float *keys = qkv + inner + head * size, *values = keys + inner;
            for (int j = 0; j < count; j++) {
                scores[j] = dot(bias + head * width, edges + j * width, width);
                scores[j] += (features[j * feature_count] - 1) * absent;
                if (j < seats) scores[j] += dot(query, keys + j * 3 * inner, size) * scale;
            }
            float sum = odds(scores, scores, count);
            for (int j = 0; j < count; j++) {
                float weight = scores[j] / sum;
                if (j < seats) add_scaled(y + head * size, values + j * 3 * inner, weight, size);
                add_scaled(y + inner + head * share, edges + j * width + head * share, weight, share);
            }
        }
        y += inner + width, edges += count * width, features += count * feature_count;
    }
}

/* A seat's token, its nearest neighbour's token and edge, and its edges to projectiles. */
static void neighbourhood(
    float *y, const float *tokens, const float *edges, int seats, int token, int count, int edge) {
    for (int seat = 0; seat < seats; seat++, edges += count * edge) {
        int nearest = 0, flying = (count - seats) * edge;
        float least = __builtin_inff();
        for (int other = 0; other < seats; other++)
            if (other != seat && edges[other * edge] != 0 && edges[other * edge + 1] < least)
                nearest = other, least = edges[other * edge + 1];
        copy_rows(y, 0, tokens + seat * token, 0, 1, token), y += token;
        copy_rows(y, 0, tokens + nearest * token, 0, 1, token), y += token;
        copy_rows(y, 0, edges + nearest * edge, 0, 1, edge), y += edge;
        copy_rows(y, 0, edges + seats * edge, 0, 1, flying), y += flying;
    }
}
