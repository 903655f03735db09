import jax
import numpy as np

values = np.random.default_rng(1).random((16, 96), np.float32)
print(jax.jit(lambda x: jax.nn.softmax(jax.numpy.tanh(x) * 3))(values).tolist())
