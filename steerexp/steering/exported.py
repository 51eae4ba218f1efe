"""A setting's file as a method."""

from __future__ import annotations

from typing import TYPE_CHECKING

from steerexp.core.errors import SteerexpError
from steerexp.core.settings import UserPath
from steerexp.steering.methods import Method
from steerexp.steering.plans import Plan
from steerexp.steering.schedules import Schedule

if TYPE_CHECKING:
    from steerexp.steering.setting import Setting
    from steerexp.steering.vectors import Vector


class Exported(Method):
    name: str = "exported"
    file: UserPath | None = None

    def setting(self) -> Setting:
        from steerexp.steering.setting import Setting

        if self.file is None:
            raise SteerexpError("method=exported needs method.file: what task=export wrote")
        return Setting.load(self.file)

    def plan(self, schedule: Schedule, depth: int, vector: Vector | None) -> Plan:
        return self.setting().plan
