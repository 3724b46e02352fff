"""SkyRL's training command, on a track. It defines nothing, since workers cannot import it."""

import sys

import ray
from skyrl.train.utils.utils import initialize_ray

from memgym_envs.training.adapters.skyrl_experiment import configured, run_experiment

if __name__ == "__main__":
    config = configured(sys.argv[1:])
    initialize_ray(config)
    ray.get(ray.remote(num_cpus=1)(run_experiment).remote(config))
