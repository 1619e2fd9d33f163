import numpy as np
import pytest
import scripted
import toys

from jaxrl import UserError, part
from jaxrl.language import advantages, corrections, needs, objectives, role, rollouts, shaping
from jaxrl.papers import (
    a_lol,
    cure,
    drive,
    ead,
    kimi,
    ma_rlhf,
    minirl,
    pacs,
    par,
    poise,
    rec,
    rover,
    scalerl,
    seele,
    self_selection,
    unsupervised,
    visurf,
)
from jaxrl.tasks import curricula

PACS = {"advantage": pacs.labels, "objective": pacs.objective}
TAUGHT = part(advantages.distillation, teacher=toys.model)
PPO = {"advantage": advantages.gae, "penalty": objectives.value_loss}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective": pacs.objective}, "objective cannot be combined with group_relative"),
        (PACS | {"shaping": kimi.brevity}, "labels cannot be combined with brevity"),
        (PACS | {"advantage": []}, "needs a part that labels the samples"),
        ({"objective": objectives.dpo}, "dpo cannot be combined with group_relative"),
        ({"advantage": [poise.probed, scalerl.batch_scaled]}, "probed .* with batch_scaled"),
        (
            {"objective": minirl.objective, "correction": corrections.truncated_importance},
            "truncated_importance .* with .*objective, which corrects for the sampler",
        ),
        ({"rollout": a_lol.leftover_lunch}, "leftover_lunch .* with group_relative"),
        ({"rollout": part(rollouts.dynamic, rollout=drive.hard_focus)}, "hard_focus .* dynamic"),
        ({"rollout": drive.hard_focus, "curriculum": curricula.retiring}, "hard_focus .* retiring"),
        (
            {"reward": unsupervised.majority, "shaping": par.as_preference},
            "as_preference .* majority",
        ),
        ({"rollout": visurf.with_label, "shaping": shaping.overlong}, "with_label .* overlong"),
        ({"advantage": [TAUGHT, advantages.leave_one_out]}, "would overwrite distillation"),
        ({"advantage": TAUGHT, "objective": objectives.dpo}, "dpo .* distillation"),
        ({"reward": unsupervised.probability, "shaping": kimi.brevity}, "brevity .* probability"),
        ({"reward": unsupervised.probability, "curriculum": "retiring"}, "retiring .* probability"),
        ({"objective": objectives.bradley_terry}, "use RewardModelling, not Reinforcement"),
        ({"value": "hl_gauss"}, "no part uses a value head"),
        (
            {"rollout": "a_lol.leftover_lunch", "advantage": "jaxrl.papers.poise.probed"},
            "lunch .* probed",
        ),
        ({"advantage": ma_rlhf.macro_gae}, "macro_gae needs a part that trains the value head"),
        ({"penalty": objectives.value_loss}, "value_loss needs a part that sets the value"),
        ({"penalty": seele.imitation}, "imitation needs a part that gives hints"),
        ({"advantage": poise.probed, "group_size": 1}, "probed needs a config.group_size of at"),
        (
            {"rollout": cure.branching, "task": toys.Echo, "reward": "correct"},
            "branching .* the task Echo, which has ep",
        ),
        (
            {
                "rollout": visurf.with_label,
                "task": lambda: [{"prompt": p} for p in "ab"],
                "reward": toys.count_a,
            },
            "with_label .* the task lambda, which has no demonstrations",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(changes, message):
    with pytest.raises(UserError, match=message):
        scripted.context(**changes)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {
            "curriculum": [curricula.retiring, curricula.prioritised],
            "rollout": part(
                rollouts.dynamic,
                max_rounds=2,
                rollout=cure.branching,
            ),
            "shaping": [kimi.brevity, self_selection.where_greedy_fails, par.as_preference],
            "advantage": [poise.probed, rec.red_weight],
            "objective": rover.objective,
            "logit_transform": part(ead.annealed, span=4.0),
            "correction": corrections.truncated_importance,
            "minibatches": 2,
        },
        PACS
        | {"rollout": seele.hinting, "penalty": seele.imitation, "micro_batch": 1, "staleness": 1},
        PPO | {"rollout": part(drive.hard_focus, starts=[1], keep=[2], widen=2), "lora": "lora"},
        PPO | {"task": toys.Echo, "reward": "correct", "max_new_tokens": 32, "value": "hl_gauss"},
        {
            "rollout": part(visurf.with_label, rollout=seele.hinting),
            "advantage": [rec.red_drop, TAUGHT],
        },
        {"objective": objectives.dpo, "advantage": [], "shaping": shaping.overlong},
    ],
)
def test_papers_train_together(changes):
    lines, _ = scripted.steps(3, **{"prompts": 4} | changes)
    assert all(np.isfinite(line["train/loss"]) for line in lines)
    assert any(line["train/grad_norm"] > 0 for line in lines)


def test_declarations_add_up():
    @needs("old_entropy")
    @needs(group_size=8)
    @role(refuses="sings")
    @advantages.sets_advantage
    def mine(state, batch, context):
        return state, batch

    with pytest.raises(UserError, match="mine needs a config.group_size of at least 8"):
        toys.experiment(advantage=mine)
    with pytest.raises(UserError, match="mine cannot be combined with leave_one_out"):
        toys.experiment(advantage=[mine, "leave_one_out"])
