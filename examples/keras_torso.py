"""A Keras network of your own at the start of each of PPO's networks."""

import gymnasium
import keras

import tf_hrl


def torso():
    return keras.Sequential(
        [keras.layers.Dense(64), keras.layers.LayerNormalization(), keras.layers.ReLU()]
    )


settings = {"PPOAgent.torso": torso, "PPOAgent.hidden_sizes": [64]}
model = tf_hrl.Model("ppo_cartpole", settings=settings)
model.train(45_000)
print(model.evaluate())

# A config cannot hold a function that this script defines, so `load` is given it again.
model.save("runs/torso")
model = tf_hrl.load("runs/torso", settings={"PPOAgent.torso": torso})

observation, _ = gymnasium.make("CartPole-v1").reset(seed=0)
print("The first action is", model.act(observation, is_first=True))
