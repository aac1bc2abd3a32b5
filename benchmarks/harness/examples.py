"""The Rust programs that some suites run."""

import os
from pathlib import Path


def example(package: str, name: str) -> str:
    """Cargo's release build of the example. It is not built here, which would take minutes of the run."""
    target = Path(os.environ.get("CARGO_TARGET_DIR") or Path(__file__).parents[2] / "target")
    path = target / "release" / "examples" / name
    if not path.exists():
        raise FileNotFoundError(
            f"{path} is not built: run cargo build --release -p {package} --example {name}"
        )
    return str(path)
