"""A callback that reports each evaluation, and stops training once the pole is balanced."""

import tf_hrl


class StopAtReturn(tf_hrl.Callback):
    """Ends training at the first evaluation whose mean return reaches `goal`."""

    def __init__(self, goal):
        self.goal = goal

    def on_evaluation(self, model, line):
        print(f"step {line['env_steps']:,}: return {line['return_mean']:.1f}")
        if line["return_mean"] >= self.goal:
            model.stop()


model = tf_hrl.Model("ppo_cartpole")
model.train(200_000, callbacks=[StopAtReturn(475)], progress_bar=False)
print(f"Stopped at step {model.env_steps:,}: {model.evaluate()}")
