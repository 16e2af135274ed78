"""Train a hierarchy, score it, and keep both the run and the policy."""

import tf_hrl

model = tf_hrl.Model("hiro_point_maze", seed=0)
model.train(600_000)
print(model.evaluate(episodes=50))
model.save("runs/maze")
