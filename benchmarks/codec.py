"""Times weight-codec's decoding on a GPU beside EntroPack's, which must be installed.

python -m benchmarks.codec
"""

from functools import partial

import entropack  # type: ignore[import-not-found]
import torch

import samebits
from samebits.bench.timing import device_times, measure_ceiling

SHAPES = ((3072, 3072), (12288, 3072), (28672, 5376))


def main() -> None:
    codec, device = samebits.get_kernel("weight-codec"), torch.device("cuda")
    config, ceiling = entropack.DFloat11Config(), measure_ceiling("copy", device)
    print("| Matrix | Bits | us | Of the copy ceiling | EntroPack, us | Over EntroPack's |")
    print(f"{'|---' * 6}|")
    for rows, columns in SHAPES:
        scales = 0.01 + 0.02 * torch.rand(rows, 1, device=device)
        weight = (torch.randn(rows, columns, device=device) * scales).bfloat16()
        coded = codec.encode(weight)
        calls = {
            "ours": partial(codec.decode, coded),
            "theirs": partial(entropack.decompress, entropack.compress(weight, config), config),
        }
        for name, call in calls.items():
            if not torch.equal(call().view(torch.int16), weight.view(torch.int16)):
                raise SystemExit(f"{name} changed the bytes of {rows} x {columns}")
        ours, theirs = (1e3 * times.p50 for times in device_times(calls).values())
        share = (coded.nbytes + weight.nbytes) / ours / 1e3 / ceiling
        print(
            f"| {rows} x {columns} | {8 * coded.nbytes / weight.numel():.2f} | {ours:.1f} "
            f"| {share:.0%} | {theirs:.1f} | {ours / theirs:.2f} |"
        )


if __name__ == "__main__":
    main()
