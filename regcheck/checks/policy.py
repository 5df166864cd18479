"""The few settings that turn evidence into a verdict."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

HoldReason = Literal["rules", "patterns", "records", "unscored"]


class Policy(BaseModel):
    """What alerts and what holds a batch. Effects are in residual standard deviations.

    Attributes
    ----------
    false_alarms : float
        The chance that a batch like the reference alerts on any pattern at all.
    period_false_alarms : float
        The same for a baseline with a `period`. Real periods have heavy tails, so a budget
        as small as the other would leave the gate blind.
    false_cases : float
        How many good records a batch may queue on average, whatever its size.
    least_effect : float
        A smaller pattern raises no alert, and records that together move the fit less do not
        hold the batch.
    critical_effect : float
        A pattern of this size is critical.
    broken_share : float
        The share of rows that may break a rule of the schema before the batch is held.
    unscored_share : float
        The same for rows with an unseen level or a value that the formula cannot take.
    holds : tuple
        Which of these hold a batch: broken `rules`, critical `patterns`, influential `records`,
        `unscored` rows. Those left out only warn.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    false_alarms: float = Field(default=0.005, gt=0, lt=1)
    period_false_alarms: float = Field(default=0.02, gt=0, lt=1)
    false_cases: float = Field(default=0.04, gt=0, le=10)
    least_effect: float = Field(default=0.1, gt=0)
    critical_effect: float = Field(default=0.5, gt=0)
    broken_share: float = Field(default=0.0, ge=0, le=1)
    unscored_share: float = Field(default=0.01, ge=0, le=1)
    holds: tuple[HoldReason, ...] = ("rules", "patterns", "records", "unscored")
