"""A plain CUDA checkerboard kernel for the denoising model, in float32, launched through CuPy.

Each colour is an int8 array of its own. A thread updates one site from one Philox 4x32-10 call.
"""

from collections.abc import Callable

import cupy
import numpy as np

_SOURCE = r"""
extern "C" __global__ void update(
    signed char* own, const signed char* other, const signed char* noisy,
    int rows, int half, int colour, unsigned step, float eta, float beta)
{
    int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y;
    if (j >= half) return;
    long long site = (long long)i * half + j, at = (long long)blockIdx.z * rows * half + site;
    int side = (i + colour) & 1 ? 1 : -1, sum = other[at];
    if (i > 0) sum += other[at - half];
    if (i < rows - 1) sum += other[at + half];
    if (j + side >= 0 && j + side < half) sum += other[at + side];

    unsigned a = j, b = i, c = blockIdx.z, d = step, k = 1, l = 2;
    #pragma unroll
    for (int round = 0; round < 10; ++round, k += 0x9E3779B9u, l += 0xBB67AE85u) {
        unsigned long long p = 0xD2511F53ull * a, q = 0xCD9E8D57ull * c;
        a = (q >> 32) ^ b ^ k, b = q, c = (p >> 32) ^ d ^ l, d = p;
    }
    float odds = __expf(-2 * (beta * sum + eta * noisy[site]));
    own[at] = a * 0x1p-32f * (1 + odds) < 1 ? 1 : -1;
}
"""
_THREADS = 256


def prepare(
    noisy: np.ndarray, eta: float, beta: float, chains: int, sweeps: int
) -> Callable[[], np.ndarray]:
    """Sweeps that start at `noisy`, whose width is even. They return (colour, chain, row, half)."""
    kernel, (rows, half) = cupy.RawKernel(_SOURCE, "update"), (len(noisy), noisy.shape[1] // 2)
    parity = (np.arange(rows)[:, None] + np.arange(2 * half)) % 2
    pixels = [cupy.asarray(noisy[parity == c].reshape(rows, half), np.int8) for c in (0, 1)]
    grid, block = (-(-half // _THREADS), rows, chains), (min(half, _THREADS),)
    sizes, odds = np.int32([rows, half]), np.float32([eta, beta])

    def run() -> np.ndarray:
        spins = cupy.stack([cupy.tile(own, (chains, 1, 1)) for own in pixels])
        arrays = [(spins[c], spins[1 - c], pixels[c], *sizes, np.int32(c)) for c in (0, 1)]
        for step in range(2 * sweeps):
            kernel(grid, block, (*arrays[step % 2], np.uint32(step), *odds))
        return spins.get()

    return run
