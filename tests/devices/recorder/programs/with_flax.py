"""Two training steps, with XLA's autotuner and command buffers left on."""

import flax.linen as nn
import jax
import numpy as np
import optax

random = np.random.default_rng(1)
model, optimiser = nn.Sequential([nn.Dense(64), nn.gelu, nn.LayerNorm(), nn.Dense(16)]), optax.sgd(0.1)
x, y = random.random((32, 32), np.float32), random.integers(16, size=32)
shapes = jax.eval_shape(lambda: model.init(jax.random.key(0), x))
weights = jax.tree.map(lambda each: random.random(each.shape, np.float32) - 0.5, shapes)


@jax.jit
def step(weights, x, y):
    def loss_of(weights):
        return optax.softmax_cross_entropy_with_integer_labels(model.apply(weights, x), y).mean()

    loss, gradients = jax.value_and_grad(loss_of)(weights)
    return optax.apply_updates(weights, optimiser.update(gradients, optimiser.init(weights))[0]), loss


for _ in range(2):
    weights, loss = step(weights, x, y)
    print(f"{loss:.2f}")  # the autotuner's choice, and so the last bits, may differ from run to run
