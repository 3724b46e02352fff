"""What a test run earns, in the embedded sandbox and in Docker alike."""

from collections.abc import Callable, Collection, Sequence, Set

from memgym_envs.track import Outcome


def verdict(
    failed: Set[str], to_fix: Sequence[str], to_keep: Sequence[str], partial: bool
) -> Outcome:
    wanted, broken = len(set(to_fix)), len(failed & set(to_keep))
    fixed = wanted - len(failed & set(to_fix))
    text = f"Submitted. {fixed} of {wanted} failing tests pass; {broken} others broke."
    if not failed:
        return Outcome(text, 1.0, "solved")
    return Outcome(text, fixed / wanted if partial and not broken else 0.0, "wrong_answer")


def timed_out(seconds: float) -> Outcome:
    return Outcome(f"The tests did not finish in {seconds:g} s.", 0.0, "tests_timeout")


def broke_the_run(error: Exception) -> Outcome:
    return Outcome(f"The tests run, but not with these changes: {error}", 0.0, "wrong_answer")


def unless_tampered(outcome: Outcome, doubts: Set[str], usual: Callable[[], Set[str]]) -> Outcome:
    """A repository may patch its own runner, so the reference fix's `usual` doubts are excused."""
    if outcome.reward and doubts and (unusual := doubts - usual()):
        text = f"Submitted, but the changes interfere with the tests: {min(unusual)[:300]}."
        return Outcome(text, 0.0, "tampered")
    return outcome


def unless_idle(
    outcome: Outcome, edited: Set[str], faulty: Collection[str], unchanged: Callable[[], Outcome]
) -> Outcome:
    """Changes that leave every faulty file alone must do better than no change does."""
    is_elsewhere = outcome.reward and edited.isdisjoint(faulty)
    if is_elsewhere and (not edited or unchanged().reward >= outcome.reward):
        return Outcome("Submitted, with no change that mends a test.", 0.0, "wrong_answer")
    return outcome
