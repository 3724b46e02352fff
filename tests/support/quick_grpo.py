"""GRPO and MemCalib runs that a tiny model finishes in seconds."""

import contextlib

from memgym_envs.training import Completion, Rollout, Sample, Setup, segments
from memgym_envs.training.batches import Policy
from memgym_envs.training.grpo_batches import GrpoBatches
from memgym_envs.training.memcalib_batches import MemCalibBatches
from memgym_envs.training.run import train
from memgym_envs.training.settings import TrainingSettings

CHATTER = Setup("Test/Chatter-v0", seat="none", scorer="lite")


def quick(base, **changes):
    sizes = {"steps": 2, "groups": 1, "group_size": 3, "max_tokens": 6, "save_every": 1}
    return TrainingSettings(
        model=base, weights="fp32", rank=4, learning_rate=0.01, **sizes
    ).model_copy(update=changes)


def run(settings, out, device="cpu", about=(), **options):
    with contextlib.closing(GrpoBatches(CHATTER, settings)) as batches:
        return train(batches, settings, out, dict(about), device=device, **options)


class Prompted(MemCalibBatches):
    """Random weights name no memory, so each group's first answer is the reference."""

    def step(self, number, policy, earlier):
        def generate(prompts):
            found = policy.generate(prompts)
            text = self.row(self.task_ids[0]).reference_answer
            ids = policy.tokenizer.encode(text * 12)
            [logprobs] = policy.score(segments(Rollout("", [Sample(prompts[0], ids)])))
            return [Completion(ids, logprobs), *found[1:]]

        self.task_ids = self.task_ids[:1]
        samples, figures = super().step(number, Policy(generate, *policy[1:]), earlier)
        return samples, figures | {"levels": len(set(samples[0].advantages))}
