"""Time `stuck_network` on real MNIST images and on the most inputs that it takes, and see how long it stays stuck."""

import sys
import time

import numpy as np

import trainability as tr
from trainability.numerics.testbeds.mnist import SAMPLE, read_images

TARGET_SECONDS = 5


def report(name: str, inputs: np.ndarray, labels: np.ndarray, loss: str, steps: tuple[int, ...] = ()) -> None:
    build, start = tr.stuck_network, time.perf_counter()
    c = build(inputs, labels, loss)
    seconds, recipe = time.perf_counter() - start, c.recipe
    print(
        f"{name}, {loss}: {seconds:.2f} s, {seconds / TARGET_SECONDS:.2f} of {TARGET_SECONDS} s; effective rank "
        f"{recipe.effective_rank:.2f}, condition {recipe.condition:.2g}, "
        f"relative gradient {recipe.relative_gradient:.1g}"
    )
    for lr in (0.01, 0.1) if steps else ():
        gains = tr.k_step_gain(c.model, c.data, loss, steps=steps, lr=lr, batch_size=None)
        print(f"  lr {lr}: " + ", ".join(f"G_{k} = {gain.mean:.1g}" for k, gain in gains.items()))


if __name__ == "__main__":
    if "--large" in sys.argv:
        generator = np.random.default_rng(0)
        report("3,072 random inputs", generator.standard_normal((3072, 4096)), generator.standard_normal(3072), "mse")
    else:
        images = read_images(SAMPLE)
        pixels, digits = images.train_pixels[:500] / 255, images.train_labels[:500].astype(int)
        report("500 images, odd or even", pixels, 2 * (digits % 2) - 1, "mse", (100, 200))
        report("500 images, odd or even", pixels, digits % 2, "logistic", (100, 200))
        report("500 images, the digit less 4", pixels, digits - 4, "mse")
        report("500 images, 0 or not", pixels, digits == 0, "logistic")
