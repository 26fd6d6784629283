"""royalegym's quickstart with every keyword of Learner. Ctrl-C saves; run it again to go on."""

import royalegym

from royalelearn import Learner


def build_env():
    return royalegym.make_env(reward=royalegym.TowerHPReward())


learner = Learner(
    build_env,
    n_envs=4,
    opponent="random",
    device="auto",
    threads=2,
    seed=1,
    save_dir="runs/every-keyword",
    resume=True,
    timestep_limit=10_000_000,
    checkpoint_every=50_000,
    n_checkpoints_to_keep=3,
    trunk_channels=16,
    trunk_blocks=1,
    critic_hidden=64,
    steps_per_update=1024,
    ppo_epochs=2,
    ppo_batch_size=512,
    ppo_minibatch_size=256,
    policy_lr=1e-3,
    critic_lr=1e-3,
    ppo_ent_coef=0.01,
    ppo_clip_range=0.2,
    gae_gamma=0.99,
    gae_lambda=0.95,
    standardize_returns=True,
    vram_fraction=0.8,
    viser=False,
    log_to_wandb=False,
    wandb_project_name="clash",
    wandb_group_name="examples",
    wandb_run_name="every-keyword",
    verbose=True,
)
learner.learn(total_steps=1_000_000)
learner.save("my-bot")
