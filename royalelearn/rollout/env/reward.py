"""The default reward."""

from collections.abc import Sequence

from msgspec import structs
from royalegym import Engine, RewardFunction, Winner
from royalegym.protocol import BattleState, DeployResult

from royalelearn.config.experiment import RewardConfig
from royalelearn.rollout.env.prices import Prices

__all__ = ["ShapedReward"]

_TERMS = ("win", "damage", "crowns", "towers", "elixir")


class ShapedReward(RewardFunction):
    """Win or loss, tower damage, and gamma * potential(after) - potential(before).

    The potential is the lead in crowns, tower health and elixir, and 0 once the game is over, so
    that term leaves the best policy as it is. All terms are zero-sum.
    """

    def __init__(self, **weights: float) -> None:
        self.weights = RewardConfig(**weights)
        self.gamma = 1.0

    def set_gamma(self, gamma: float) -> None:
        """Called with the learner's discount before each battle, on any reward that has it."""
        self.gamma = gamma

    def config(self) -> dict[str, object]:
        return dict(structs.asdict(self.weights))

    def bind(self, engine: Engine) -> None:
        self._prices = Prices(engine)

    def reset(self, state: BattleState) -> None:
        self._state, self._leads = state, self._blue_leads(state)
        self._paid = [0.0] * len(_TERMS)

    def _blue_leads(self, state: BattleState) -> tuple[float, float, float]:
        blue, red = state.players
        towers = 0.0
        for at in range(3):
            towers += blue.tower_hp[at] / (blue.tower_max_hp[at] or 1)
            towers -= red.tower_hp[at] / (red.tower_max_hp[at] or 1)
        return blue.crowns - red.crowns, towers, self._prices.blue_lead(state)

    def get_reward(
        self, team: int, prev: BattleState, state: BattleState, results: Sequence[DeployResult]
    ) -> float:
        if state is not self._state:  # the second seat is paid the first one's reward, negated
            before = self._leads if prev is self._state else self._blue_leads(prev)
            after, weights = self._blue_leads(state), self.weights
            gamma = 0.0 if state.game_over else self.gamma
            won = (
                (state.winner == Winner.BLUE) - (state.winner == Winner.RED)
                if state.game_over
                else 0
            )
            self._state, self._leads = state, after
            self._paid = [
                weights.win * won,
                weights.damage * (after[1] - before[1]),
                weights.crowns * (gamma * after[0] - before[0]),
                weights.towers * (gamma * after[1] - before[1]),
                weights.elixir * (gamma * after[2] - before[2]),
            ]
        return -sum(self._paid) if team else sum(self._paid)

    def terms_for(self, team: int) -> dict[str, float]:
        return dict(
            zip(_TERMS, [-paid for paid in self._paid] if team else self._paid, strict=True)
        )
