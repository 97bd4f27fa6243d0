"""Label Studio's full export, turned into the flat records of its JSON-MIN export."""

from typing import Any

from robustqa.data._columns import Record
from robustqa.data.fields import Malformed, field_name


def is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and ("annotations" in record or "completions" in record)


def flattened(task: Record, place: str) -> Record:
    """The task's data, with a column for each control of its form. A model's `predictions` are no labels."""
    marked: dict[str, list[Any]] = {}
    try:
        for annotation in task.get("annotations") or task.get("completions") or ():
            if annotation.get("was_cancelled"):
                continue
            marked.setdefault("answer", [])
            for result in annotation["result"]:
                value, name = result.get("value") or {}, str(result.get("from_name", "relation"))
                if "start" in value:  # a marked span, whatever its control is called
                    marked["answer"].append(value)
                else:
                    marked.setdefault(name, []).extend(value.get("text") or value.get("choices") or [value])
    except (AttributeError, KeyError, TypeError):
        raise Malformed(f"{place}: the annotations are not Label Studio's. Export the project again as JSON.") from None
    record = {"id": task.get("id"), **task["data"]}
    for name, values in marked.items():
        if field_name(name) == "answers":
            if values or not record.get("answer"):
                record["answer"] = values if name == "answer" else [*marked["answer"], *values]
        else:  # such as a question that was typed into the form
            record[name] = values[0] if len(values) == 1 else values
    return record
