"""A training step on LeNet and on a small ResNet, beside eager torch; and the memory of a gradient on all of MNIST.

A step takes a batch of bytes, standardises it, and computes the log density, its gradient and an Adam update. Ours run
in the runner's compiled loop. torch gets the faster of its two memory layouts, fused Adam, and the prior as weight
decay. A figure is the fastest of several runs of steps. Compilation is timed apart.
"""

import time
import timeit
from dataclasses import dataclass

import numpy as np

from benchmarks import tables
from benchmarks.measuring import in_new_process, peak_megabytes

BATCH, REPEATS = 128, 4
# The data, the norm of a ResNet-8 or None for LeNet, and the steps in a run.
CASES = {
    "LeNet": ("mnist", None, 50),
    "ResNet-8, filter-response norm": ("cifar10_subset", "filter-response", 3),
    "ResNet-8, group norm": ("cifar10_subset", "group", 3),
}


def load(folder, name, rows=None):
    with np.load(tables.find(folder, f"images/{name}.npz")) as file:
        return file["x_train"][:rows], file["y_train"][:rows]


def program_of(model, x, y):
    from bnnppl.program import Numerics, build_program, trace_model

    traced = trace_model(model, x, y, Numerics(exact_products=False))
    return build_program(traced, x, y)[0], traced.start.draw(np.random.default_rng(0), 1)[0]


@dataclass(frozen=True)
class Adam:
    """A kernel whose state is the weights, the optimiser's memory and the last loss."""

    def step(self, program, state, tick):
        import jax
        import optax

        weights, memory, _ = state
        loss, gradient = jax.value_and_grad(lambda w: -program.log_density(w, tick.batch))(weights)
        update, memory = optax.adam(1e-3).update(gradient, memory)
        return weights + update, memory, loss

    def record(self, program, state):
        return state[2]


def our_steps(x, y, norm, steps):
    """A function that takes `steps` steps."""
    import jax
    import optax

    import bnnppl as bp
    from bnnppl.runner.batches import draw_batches
    from bnnppl.runner.kernel import advance

    program, weights = program_of(bp.nn.resnet(8, norm=norm) if norm else bp.nn.lenet(), x, y)
    state = (weights, optax.adam(1e-3).init(weights), np.float32(0))
    batches = draw_batches(np.random.default_rng(0), len(x), BATCH)
    arguments = jax.device_put((program, state, np.zeros(2, np.uint32), batches, tuple(np.int32([0, steps, steps]))))
    began = time.perf_counter()
    compiled = advance.lower(Adam(), 1, *arguments).compile()
    return lambda: jax.block_until_ready(compiled(*arguments)), time.perf_counter() - began


def time_ours(folder, case):
    """Seconds a step, and seconds to compile."""
    name, norm, steps = CASES[case]
    run, compiling = our_steps(*load(folder, name, 4096), norm, steps)
    return min(timeit.repeat(run, number=1, repeat=REPEATS)) / steps, compiling


def torch_network(norm):
    import torch
    from torch import nn
    from torch.nn import functional

    class FilterResponse(nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.gain, self.offset, self.threshold = (
                nn.Parameter(torch.full((channels, 1, 1), v)) for v in (1.0, 0.0, 0.0)
            )

        def forward(self, x):
            factor = self.gain * torch.rsqrt(x.square().mean((2, 3), keepdim=True) + 1e-5)
            return torch.maximum(torch.addcmul(self.offset, x, factor), self.threshold)

    def normed(inputs, channels, stride=1):
        last = nn.GroupNorm(8, channels) if norm == "group" else FilterResponse(channels)
        return [nn.Conv2d(inputs, channels, 3, stride, 1, bias=False), last]

    class Block(nn.Module):
        def __init__(self, inputs, channels):
            super().__init__()
            self.added = channels - inputs
            first = normed(inputs, channels, 2 if self.added else 1)
            self.branch = nn.Sequential(*first, nn.ReLU(True), *normed(channels, channels))

        def forward(self, x):
            shortcut = functional.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.added)) if self.added else x
            return (self.branch(x) + shortcut).relu_()

    if norm:
        blocks = Block(16, 16), Block(16, 32), Block(32, 64)
        return nn.Sequential(
            *normed(3, 16), nn.ReLU(True), *blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)
        )
    stages = [
        part
        for conv in (nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5))
        for part in (conv, nn.MaxPool2d(2), nn.ReLU(True))
    ]
    dense = [nn.Linear(400, 120), nn.ReLU(True), nn.Linear(120, 84), nn.ReLU(True), nn.Linear(84, 10)]
    return nn.Sequential(*stages, nn.Flatten(), *dense)


def time_torch(folder, case):
    """Seconds a step, channels last and channels first."""
    import torch

    name, norm, steps = CASES[case]
    x, y = load(folder, name, 4096)
    mean, std = float(x.mean()), float(x.std())
    images, labels = torch.tensor(x.reshape(*x.shape[:3], -1)).permute(0, 3, 1, 2), torch.tensor(y).long()
    torch.manual_seed(0)

    def seconds(layout):
        network, stored = torch_network(norm).to(memory_format=layout), images.contiguous(memory_format=layout)
        optimizer = torch.optim.Adam(network.parameters(), 1e-3, weight_decay=1e-4, fused=True)

        def step():
            index = torch.randint(len(labels), (BATCH,))
            batch = stored[index].to(torch.float32, memory_format=layout).sub_(mean).div_(std)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(batch), labels[index]).backward()
            optimizer.step()

        return min(timeit.repeat(step, number=steps, repeat=REPEATS)) / steps

    return seconds(torch.channels_last), seconds(torch.contiguous_format)


def full_gradient(folder):
    """Seconds, megabytes of XLA's scratch memory, and the process's peak megabytes."""
    import jax

    import bnnppl as bp
    from bnnppl.program.numerics import COMPILE

    program, weights = program_of(bp.nn.lenet(), *load(folder, "mnist"))
    gradient = jax.jit(jax.value_and_grad(lambda w, program: program.log_density(w)), compiler_options=COMPILE)
    compiled = gradient.lower(weights, program).compile()
    seconds = timeit.timeit(lambda: jax.block_until_ready(compiled(weights, program)), number=1)
    return seconds, compiled.memory_analysis().temp_size_in_bytes / 1e6, peak_megabytes()


def main():
    parser = tables.command_line(__doc__)
    parser.add_argument("--only", default="", help="run just the cases whose names hold this text")
    options = parser.parse_args()
    print("| Network | ms a step | torch, channels last | torch, channels first | Speed-up | Seconds to compile |")
    print("|---|--:|--:|--:|--:|--:|")
    for case in (case for case in CASES if options.only in case):
        ours, compiling = in_new_process(time_ours, options.data, case)
        theirs = in_new_process(time_torch, options.data, case)
        times = " | ".join(f"{1e3 * seconds:.3g}" for seconds in (ours, *theirs))
        print(f"| {case} | {times} | {min(theirs) / ours:.2f} | {compiling:.1f} |", flush=True)
    if options.only in "memory":
        seconds, scratch, peak = in_new_process(full_gradient, options.data)
        print(
            f"\nLeNet's gradient on all of MNIST: {seconds:.2f} s, {scratch:.0f} MB of scratch, {peak:.0f} MB at peak."
        )


if __name__ == "__main__":
    main()
