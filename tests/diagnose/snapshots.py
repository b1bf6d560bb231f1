"""A finished experiment's folder, and a way to see that nothing in it has changed."""

import os


def finished_experiment(folder):
    (folder / "runs/old").mkdir(parents=True)
    (folder / "runs/old/metrics.csv").write_text("step,loss\n")
    (folder / "train.log").write_text("epoch 90\n")
    (folder / "best.pt").write_bytes(b"the best weights")
    (folder / "latest").symlink_to("runs/old")
    return snapshot(folder)


def snapshot(folder):
    """Each entry's kind, rights, time of change and contents."""

    def describe(path):
        status = path.lstat()
        is_file = path.is_file() and not path.is_symlink()
        contents = path.read_bytes() if is_file else path.is_symlink() and os.readlink(path)
        return status.st_mode, status.st_mtime_ns, status.st_ino, contents

    return {str(path): describe(path) for path in (folder, *folder.rglob("*"))}
