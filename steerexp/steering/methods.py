"""Each method turns its settings into a plan."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, SerializerFunctionWrapHandler, model_serializer

from steerexp.core.errors import SteerexpError
from steerexp.core.pieces import Named
from steerexp.core.settings import Settings, UserPath
from steerexp.media import Modality
from steerexp.steering.combiners import Combiner
from steerexp.steering.edits import Add, AddAndRescale, Edit
from steerexp.steering.plans import ABSENT, BLANK, Branch, Contrast, Plan, Steering, Transform, View
from steerexp.steering.schedules import Schedule, Strengths
from steerexp.steering.sites import BLOCK_OUTPUT, Site

if TYPE_CHECKING:
    from steerexp.steering.vectors import Vector


class Method(Settings):
    """A subclass's fields are the keys of its YAML file."""

    name: str
    default_lambda: float | None = None  # of schedule.lambda; None leaves it to the model

    schedule_keys: ClassVar[tuple[str, ...]] = ()  # the keys of the schedule that it reads
    modalities: ClassVar[tuple[Modality, ...]] = ("image", "audio")
    needs_vector: ClassVar[bool] = False

    @abstractmethod
    def plan(self, schedule: Schedule, depth: int, vector: "Vector | None") -> Plan: ...

    @property
    def num_directions(self) -> int:
        """For each layer, side by side in its vector."""
        return 1

    @model_serializer(mode="wrap")
    def _omit_unset_default_lambda(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """The schedule's interpolation falls back on a missing key, but not on a null."""
        values = serialize(self)
        if self.default_lambda is None:
            values.pop("default_lambda", None)
        return values

    def check_modality(self, modality: Modality) -> None:
        if modality not in self.modalities:
            raise SteerexpError(f"method={self.name} is not defined for {modality} input")


class Unsteered(Method):
    name: str = "none"

    def plan(self, schedule: Schedule, depth: int, vector: "Vector | None") -> Plan:
        return Plan()


class SteeringMethod(Method):
    """A method that edits hidden states, along the given vector or else each question's own."""

    vector: UserPath | None = None
    edit: Named[Edit] | None = None  # in place of the method's own
    site: Named[Site] | None = None

    schedule_keys: ClassVar[tuple[str, ...]] = ("lambda", "layers", "positions")
    default_edit: ClassVar[Edit] = Add()
    default_site: ClassVar[Site] = BLOCK_OUTPUT

    def plan(self, schedule: Schedule, depth: int, vector: "Vector | None") -> Plan:
        return Plan((self.branch(self.strengths(schedule, depth), schedule, vector),))

    def strengths(self, schedule: Schedule, depth: int) -> Strengths:
        return schedule.uniform(schedule.lambda_, depth)

    def branch(self, strengths: Strengths, schedule: Schedule, vector: "Vector | None") -> Branch:
        edit, site = self.edit or self.default_edit, self.site or self.default_site
        direction = vector or (Contrast(site=site) if edit.needs_direction else None)
        return Branch.steered(Steering(direction, strengths, schedule.positions, edit, site))


class VectorSteering(SteeringMethod):
    """AVS Eqs. 1 to 3."""

    name: str = "vs"

    default_edit = AddAndRescale()


class AdaptiveVectorSteering(VectorSteering):
    """AVS Eq. 4."""

    name: str = "avs"

    schedule_keys = (*SteeringMethod.schedule_keys, "beta", "increase")

    def strengths(self, schedule: Schedule, depth: int) -> Strengths:
        return schedule.adaptive(depth)


class CalibratedSteering(SteeringMethod):
    """ASD Eq. 2."""

    name: str = "steer"

    needs_vector = True


class Fitted(CalibratedSteering):
    """The same edit, with a vector that was fitted by gradient. It holds its own strength."""

    name: str = "fitted"
    default_lambda: float = 1.0  # of schedule.lambda


class CaptionMethod(Method):
    """One that learns from pairs of a faithful and a hallucinated caption, in a way of its own."""

    vector: UserPath | None = None

    estimator: ClassVar[Literal["mean_and_component", "subspace"]]
    schedule_keys = SteeringMethod.schedule_keys
    needs_vector = True


class ActivationSteeringDecoding(CalibratedSteering):
    """ASD Eq. 3."""

    name: str = "asd"
    alpha: NonNegativeFloat = 5.0
    plausibility: float = Field(0.0, ge=0, le=1)

    schedule_keys = ("lambda_pos", "lambda_neg", "layers", "positions")

    def plan(self, schedule: Schedule, depth: int, vector: "Vector | None") -> Plan:
        towards = self.branch(schedule.uniform(schedule.lambda_pos, depth), schedule, vector)
        away = self.branch(schedule.uniform(-schedule.lambda_neg, depth), schedule, vector)
        return Plan.contrastive(towards, away, self.alpha, self.plausibility)


class ContrastiveDecoding(Method):
    """A baseline that sets the model against itself on a weakened view of the media."""

    alpha: NonNegativeFloat = 1.0
    plausibility: float = Field(0.1, ge=0, le=1)
    view: Named[Transform] | None = None  # in place of the method's own weak view
    combiner: Named[Combiner] | None = None  # in place of the contrast by α

    @abstractmethod
    def weak_view(self) -> View: ...

    def plan(self, schedule: Schedule, depth: int, vector: "Vector | None") -> Plan:
        strong, weak = Branch(), Branch(View(self.view) if self.view else self.weak_view())
        if self.combiner:
            return Plan((strong, weak), plausibility=self.plausibility, combiner=self.combiner)
        return Plan.contrastive(strong, weak, self.alpha, self.plausibility)


class VisualContrastiveDecoding(ContrastiveDecoding):
    name: str = "vcd"
    noise_step: int = Field(500, ge=0, le=999)

    modalities = ("image",)

    def weak_view(self) -> View:
        return View("noised", self.noise_step)


class VisualDebiasDecoding(ContrastiveDecoding):
    name: str = "vdd"

    def weak_view(self) -> View:
        return ABSENT


class AudioAwareDecoding(ContrastiveDecoding):
    name: str = "aad"
    alpha: NonNegativeFloat = 0.5
    plausibility: float = Field(0.0, ge=0, le=1)

    def weak_view(self) -> View:
        return BLANK
