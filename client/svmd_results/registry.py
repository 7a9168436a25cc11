"""The records of the server's registry: versions, models, alias history and jobs."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, override

from svmd_results.models import ModelInfo
from svmd_results.report import format_mapping, format_value


@dataclass(frozen=True, kw_only=True, repr=False)
class Version(ModelInfo):
    """A trained model in the registry. It has every attribute of `ModelInfo`, and only its aliases can change.

    Attributes:
        name: the model's name.
        version: the version number. Numbers start at 1 and are never reused.
        data_hash: the SHA-256 of the training data. Empty if the model was imported.
        create_time: the time of publication, in UTC.
        submitter: the name of the token that submitted it.
        svmd_version: the svmd release that created it.
        tags: the user-defined metadata stored with it.
        size_bytes: the size of the model file.
        aliases: the aliases that currently point to it.
        job_id: the ID of the job that trained it.
        format: the format number of the model file.
        file_digest: the SHA-256 of the model file. Empty if svmd 0.2 or earlier stored it.
    """

    name: str
    version: int
    data_hash: str
    create_time: datetime
    submitter: str
    svmd_version: str
    tags: dict[str, str]
    size_bytes: int
    aliases: list[str]
    job_id: str
    format: int
    file_digest: str = ""

    @property
    def ref(self) -> str:
        """The reference to exactly this version, such as "iris:3"."""
        return f"{self.name}:{self.version}"

    @override
    def _format_title_prefix(self) -> str:
        return f"{self.ref}: "

    @override
    def _format_detailed_title(self) -> str:
        return self.ref + "".join(f" @{alias}" for alias in self.aliases)

    @override
    def _build_storage_fields(self) -> list[tuple[str, str]]:
        return [
            ("size", f"{self._describe_parameters()}, {self.size_bytes:,} bytes"),
            ("created", f"{format_value(self.create_time)} UTC" + (f" by {self.submitter}" if self.submitter else "")),
            ("tags", format_mapping(self.tags)),
        ]

    @override
    def _describe_splitting(self) -> str:
        """Describe the time and group columns that the command recorded in the tags."""
        text = ""
        if time_column := self.tags.get("file.time"):
            text += f", as a time series split on {time_column}"
        if group_column := self.tags.get("file.groups"):
            text += f", grouped by {group_column}"
        return text


@dataclass(frozen=True)
class Model:
    """A model name and a summary of its versions.

    Attributes:
        name: the model's name.
        latest: the number of the newest version.
        version_count: the number of versions.
        aliases: the version number that each alias points to.
    """

    name: str
    latest: int
    version_count: int
    aliases: dict[str, int]


@dataclass(frozen=True)
class HoldoutScores:
    """The scores on the holdout set that validated a promotion.

    Attributes:
        metric: the metric of the scores.
        score: the score of the promoted version.
        baseline: the score of always predicting the most frequent class, or the mean target.
        previous: the score of the version that `prod` pointed to, or None if there was none.
        summary: the scores as one line of text.
    """

    metric: str
    score: float
    baseline: float
    previous: float | None
    summary: str


@dataclass(frozen=True)
class AliasMove:
    """One entry in the history of a model's aliases.

    Attributes:
        name: the model's name.
        alias: the alias that changed.
        previous: the version that it pointed to before, or None if the alias was created.
        version: the version that it points to afterward, or None if the alias was removed.
        rollback: whether this change reverted an earlier one.
        submitter: the name of the token that made the change.
        create_time: the time of the change, in UTC.
        holdout: the holdout scores, if this is the result of `promote` with `holdout`. Otherwise None.
    """

    name: str
    alias: str
    previous: int | None
    version: int | None
    rollback: bool
    submitter: str
    create_time: datetime
    holdout: HoldoutScores | None = None


@dataclass(frozen=True)
class JobStatus:
    """A snapshot of a job's state and progress.

    Attributes:
        id: the job ID, which `Client.job` accepts.
        name: the model's name. Empty for a cross-validation job.
        state: "queued", "running", "succeeded", "failed" or "cancelled".
        stage: "loading", "searching", "training" or "saving".
        done, total: the completed and total numbers of the stage's optimization problems, or of a search's fits.
        kkt_gap: the largest KKT violation of the problem that last reported progress.
        attempts: the number of times that the job has been started.
        submitter: the name of the token that submitted it.
        create_time, finish_time: the times at which it was accepted and at which it finished, in UTC.
        error_reason, error_message: the reason why it failed or was cancelled.
        version: the number of the version that it created.
    """

    id: str
    name: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    stage: str
    done: int
    total: int
    kkt_gap: float
    attempts: int
    submitter: str
    create_time: datetime
    finish_time: datetime | None
    error_reason: str
    error_message: str
    version: int | None

    @property
    def finished(self) -> bool:
        """Whether the job has succeeded, failed or been cancelled."""
        return self.state not in ("queued", "running")
