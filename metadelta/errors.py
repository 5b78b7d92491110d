"""The error that users are meant to read."""


class MetaDeltaError(ValueError):
    """Something that the user can put right. The message names the cause and the fix."""


def listing(problems: list[str], most: int = 10) -> str:
    """Lay out the first few problems, a line each."""
    lines = problems[:most]
    if len(problems) > most:
        lines.append(f"... and {len(problems) - most} more")
    return "".join(f"\n  {line}" for line in lines)
