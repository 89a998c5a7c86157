"""The contenders, and the processes that they run in.

Each library has a process of its own, which is stopped between its turns, so that no idle pool can spin. It reads
requests, one per line, and answers each with "ok", "unsupported" or "failed" and then fields, all separated by tabs.

    version                       the library's version
    peak DTYPE                    operations per second (Tilewright's C++ worker only)
    prepare ID OPERATOR ITEM...   the name and workspace size of each route. An item is "option NAME VALUE" or
                                  "array NAME DTYPE ITEM_SIZE SHAPE STRIDES". Inputs lie in the files ID.NAME
    check ID ROUTE                spoils the output, runs once, writes the output to ID.y, and gives the seconds
    time ID ROUTE SAMPLES CALLS   the seconds per call of each sample
    clear                         forgets all cases
"""

import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Contender:
    title: str
    host: Literal["native", "venv", "rivals"]  #: a C++ program, or the environment whose Python runs it
    program: str  #: its file in workers/, and any arguments
    role: Literal["ours", "rival", "shown"] = "rival"  #: only a rival can be the best rival
    openmp: bool = True
    tolerance: float = 0  #: for one that computes in less precision than the case asks for
    tuned: bool = False  #: gets the malloc settings even in a case with a plain environment


CONTENDERS = {
    "tilewright": Contender("Tilewright", "native", "tilewright", "ours"),
    "tilewright-python": Contender("Tilewright, Python", "venv", "tilewright", "ours"),
    "tilewright-torch": Contender("Tilewright, optimize", "rivals", "tilewright_torch optimize", "ours"),
    "tilewright-frozen": Contender("optimize, frozen", "rivals", "tilewright_torch frozen", "ours"),
    "tilewright-malloc": Contender("optimize, tuned malloc", "rivals", "tilewright_torch optimize", "ours", tuned=True),
    "tilewright-backend": Contender("torch.compile's back end", "rivals", "tilewright_torch backend", "ours"),
    "tilewright-compiled": Contender("optimize, compiled", "rivals", "tilewright_torch compiled", "ours"),
    "tilewright-exported": Contender("exported, optimize", "rivals", "tilewright_torch exported", "ours"),
    "tilewright-onnx": Contender("Tilewright in ONNX Runtime", "rivals", "onnxruntime ours", "ours", openmp=False),
    "onednn": Contender("oneDNN", "native", "onednn"),
    "libxsmm": Contender("libxsmm", "native", "libxsmm"),
    "pytorch": Contender("PyTorch", "rivals", "pytorch"),
    "numpy": Contender("NumPy", "venv", "numpy", openmp=False),
    "onnxruntime": Contender("ONNX Runtime", "rivals", "onnxruntime", openmp=False),
    "openvino": Contender("OpenVINO", "rivals", "openvino pinned", openmp=False),
    "openvino-default": Contender("OpenVINO, default precision", "rivals", "openvino default", "shown", False, 1e-2),
    "openvino-nncf": Contender("OpenVINO, NNCF", "rivals", "openvino nncf", openmp=False, tolerance=0.5),
    "memcpy": Contender("memcpy", "native", "memcpy", "shown"),
}


class UnsupportedError(Exception):
    """The contender is not installed, or cannot do this case."""


class FailedError(Exception):
    """The contender raised an error or died."""


def environment(contender: Contender, threads: int, avx2: bool, plain: bool) -> dict[str, str]:
    root = Path(__file__).parents[1]
    result = {name: value for name, value in os.environ.items() if not name.startswith(("OPENBLAS_", "GLIBC_TUNABLES"))}
    result |= {
        "OMP_NUM_THREADS": str(threads),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(root), str(root / "python"), os.environ.get("PYTHONPATH")])),
    }
    if contender.tuned or not plain:
        # With glibc's defaults, a library that allocates its result faults in fresh pages on every call.
        result["GLIBC_TUNABLES"] = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=8000000000"
        result["NUMPY_MADVISE_HUGEPAGE"] = "0"  # NumPy alone would ask for huge pages.
    if contender.openmp and not plain:  # This holds the main thread to one core, and any other pool inherits that.
        result |= {"OMP_PROC_BIND": "close", "OMP_PLACES": "cores"}
    if avx2:
        result |= {"TILEWRIGHT_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
    return result


class Worker:
    def __init__(self, command: list[str], env: dict[str, str], folder: Path) -> None:
        # In a process group of its own, a stopped worker is hung up by the kernel if this process is killed.
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=folder,
            env=env,
            bufsize=0,
            preexec_fn=os.setpgrp,
        )

    def ask(self, *words: object) -> list[str]:
        assert self.process.stdin
        assert self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        reply = b""
        try:
            self.process.stdin.write(f"{' '.join(map(str, words))}\n".encode())
            while not reply.endswith(b"\n"):
                if not (part := self.process.stdout.read(1 << 16)):
                    raise BrokenPipeError
                reply += part
        except BrokenPipeError:
            raise FailedError(f"the worker ended with status {self.process.wait()}") from None
        self.process.send_signal(signal.SIGSTOP)
        status, *fields = reply.decode().rstrip("\n").split("\t")
        if status != "ok":
            raise (UnsupportedError if status == "unsupported" else FailedError)(" ".join(fields or [status]))
        return fields


class Workers:
    """Starts each worker on first use, and again if it has died. They exchange arrays with us through `folder`."""

    def __init__(self, programs: Path, rivals: Path, folder: Path, threads: int) -> None:
        self.programs, self.rivals, self.folder, self.threads = programs, rivals, folder, threads
        self.running: dict[tuple[str, bool, bool], Worker] = {}
        self.versions: dict[str, str] = {}

    def get(self, name: str, avx2: bool = False, plain: bool = False) -> Worker:
        worker = self.running.get((name, avx2, plain))
        if worker and worker.process.poll() is None:
            return worker
        contender = CONTENDERS[name]
        if contender.host == "native":
            command = [str(self.programs / contender.program)]
        else:
            python = sys.executable if contender.host == "venv" else str(self.rivals / "bin" / "python")
            command = [python, "-m", *f"bench.workers.{contender.program}".split()]
        if not Path(command[0]).exists():
            raise UnsupportedError("not installed")
        worker = self.running[name, avx2, plain] = Worker(
            command, environment(contender, self.threads, avx2, plain), self.folder
        )
        self.versions[name + "/avx2" * avx2] = worker.ask("version")[0]
        return worker

    def clear(self) -> None:
        """Forgets the cases. A whole model's processes end, since each may hold gigabytes."""
        for (_, _, plain), worker in self.running.items():
            if plain:
                worker.process.kill()
                worker.process.wait()
            elif worker.process.poll() is None:
                worker.ask("clear")

    def close(self) -> None:
        for worker in self.running.values():
            worker.process.kill()
            worker.process.communicate()
