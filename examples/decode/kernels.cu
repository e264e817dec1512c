// WIDTH is given as an option. `length` counts the tokens so far, this step's included.
// `score` takes a thread for each token, and the others one block of WIDTH threads.

extern "C" __global__ void embed(const float* table, const unsigned* token, float* x) {
    x[threadIdx.x] = table[*token * WIDTH + threadIdx.x];
}

extern "C" __global__ void append(const float* row, float* cache, unsigned length) {
    cache[(length - 1) * WIDTH + threadIdx.x] = row[threadIdx.x];
}

extern "C" __global__ void score(const float* query, const float* keys, float* scores, unsigned length) {
    const unsigned token = blockIdx.x * blockDim.x + threadIdx.x;
    if (token >= length) return;
    float sum = 0;
    for (int at = 0; at < WIDTH; at++) sum += query[at] * keys[token * WIDTH + at];
    scores[token] = expf(sum / WIDTH);
}

// Adds to `x` the mean of the values, weighted by the scores.
extern "C" __global__ void attend(const float* scores, const float* values, float* x, unsigned length) {
    float total = 0, sum = 0;
    for (unsigned token = 0; token < length; token++) {
        total += scores[token];
        sum += scores[token] * values[token * WIDTH + threadIdx.x];
    }
    x[threadIdx.x] += sum / total;
}
