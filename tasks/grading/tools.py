"""Tool calls: graded as JSON, by the tools' names and their arguments. Words beside a call do not count."""

import json
from typing import Any

from afterword.core.formats import json_in
from afterword.core.steps import Action
from afterword.core.tool_calls import ToolCall, arguments_of, name_of
from afterword.tasks.grading.structured import JsonGrader


class ToolsGrader(JsonGrader):
    name = "tools"

    def value(self, action: Action) -> Any:
        """Calls that are made together have no order."""
        calls = [{name_of(call): _arguments(call)} for call in action.tool_calls]
        return sorted(calls, key=lambda call: json.dumps(call, sort_keys=True)) or None

    def key(self, action: Action) -> str:
        return json.dumps(self.value(action), sort_keys=True, ensure_ascii=False)

    def difference(self, good: Action, given: Action) -> str | None:
        if good.tools != given.tools:
            return f"It must call {', '.join(good.tools)}."
        return super().difference(good, given)


def _arguments(call: ToolCall) -> Any:
    """Read as an answer is, so that 100.0 is 100. A call without arguments needs a leaf to be told by."""
    return json_in(call["function"]["arguments"]) or arguments_of(call) or True
