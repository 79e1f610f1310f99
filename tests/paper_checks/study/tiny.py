"""A real experiment that takes a fraction of a second."""

TINY = {
    "runs": 3,
    "train_tasks": 20,
    "train_examples": 200,
    "held_out_tasks": 4,
    "held_out_examples": 200,
    "rollouts": 8,
    "steps": "1,10",
}
OUTPUTS = ("results.csv", "subsampling.csv", "training.csv", "summary.json")


def outputs(folder):
    return {name: (folder / name).read_bytes() for name in OUTPUTS}


def stamps(folder, *parts):
    """Changes if any file in these subfolders is written again."""
    files = (file for part in parts for file in (folder / part).rglob("*.safetensors"))
    return {file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in files}
