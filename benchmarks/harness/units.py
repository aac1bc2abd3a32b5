"""Figures as text. A metric's name gives its unit."""


def digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def unit_of(metric: str, value: float) -> tuple[str, float]:
    """The unit that suits the value, and its size."""
    if "seconds" in metric:
        units = [("s", 1.0), ("ms", 1e-3), ("µs", 1e-6), ("ns", 1e-9)]
    elif "bytes" in metric:
        units = [("GiB", 2.0**30), ("MiB", 2.0**20), ("KiB", 2.0**10), ("B", 1.0)]
    else:
        units = [("", 1.0)]
    return next((each for each in units if abs(value) >= each[1]), units[-1])


def show(metric: str, value: float) -> str:
    unit, scale = unit_of(metric, value)
    return f"{digits(value / scale)} {unit}".strip()


def heading(metric: str) -> str:
    text = metric.replace("cpu_seconds", "CPU").replace("peak_bytes", "peak memory")
    text = text.replace("_seconds", "").replace("seconds", "time").replace("_bytes", "")
    text = text.replace("_gb", " GB").replace("_", " ")
    return text[0].upper() + text[1:]
