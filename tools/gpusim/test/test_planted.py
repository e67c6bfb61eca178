"""The settings that make the device misbehave, and the log."""

import json
import signal
import subprocess
import tempfile
import unittest

from test_traffic import run

GRAPH = """
stream, graph = cu.new('cuStreamCreate', 0), ctypes.c_uint64()
cu('cuStreamBeginCapture_v2', stream, 0)
module.launch('dependent', 1, 1, b, a, 0, stream=stream)
cu('cuStreamEndCapture', stream, ctypes.byref(graph))
cu('cuGraphLaunch', cu.new('cuGraphInstantiateWithFlags', graph.value, 0), stream)
"""

# Defines first_column(columns), the bits of a product's first column without split-K.
PRODUCTS = """
from test_cublaslt import *
t = CublasLt(); t.setUp(); t.prefer(REDUCTION_MASK, np.uint32(0))
t.stream = 0
w, x = t.matrix(512, 256), t.matrix(256, 16)
def first_column(columns, before=lambda: None):
    part, y = Matrix.of(x.values[:, :columns], BF16), t.matrix(512, columns)
    before()
    t.multiply(w, part, y)
    return y.read()[:, 0].tobytes()
"""
TRIGGER = "module.launch('trigger', 1, 1)"


def logged(script: str, prefix: str, **settings: str) -> list[str]:
    with tempfile.NamedTemporaryFile("r") as file:
        run(script, LOG=file.name, **settings).check_returncode()
        return [line.strip() for line in file if line.startswith(prefix)]


class Faults(unittest.TestCase):
    def test_a_launch_is_early_only_straight_after_a_trigger(self) -> None:
        script = f"""early(b, a, 0); {TRIGGER}; early(b, a, 0); early(b, a, 0)
{TRIGGER}; module.launch('dependent', 1, 1, b, a, 0)
{TRIGGER}; cu('cuStreamSynchronize', 0); early(b, a, 0)"""
        plain, early = "run dependent", "run dependent early"
        self.assertEqual(logged(script, plain, CARD="h100"), [plain, early, plain, plain, plain])

    def test_a_matmul_starts_early_from_sm_90_on(self) -> None:
        script = f"{PRODUCTS}\nfirst_column(8); first_column(8, lambda: {TRIGGER})"
        for card, second in [("h100", "run matmul early"), ("l4", "run matmul")]:
            self.assertEqual(logged(script, "run matmul", CARD=card), ["run matmul", second])

    def test_a_fault_needs_all_its_traits(self) -> None:
        script = f"{GRAPH}\nearly(c, a, 0); print(b.read()[0], c.read()[0])"
        for faults, values in [
            ("graph=skip", "0 1\n"),
            ("matmul=fault,dependent=skip", "0 0\n"),
            ("graph+trigger=skip", "1 1\n"),
        ]:
            self.assertEqual(run(script, CARD="h100", FAULTS=faults).stdout, values, faults)

    def test_effects(self) -> None:
        self.assertIn("status 700", run(TRIGGER, FAULTS="trigger=fault").stderr)
        self.assertEqual(run(TRIGGER, FAULTS="trigger=crash").returncode, -signal.SIGSEGV)
        script = f"import signal; signal.alarm(1); {TRIGGER}"
        self.assertEqual(run(script, FAULTS="trigger=hang").returncode, -signal.SIGALRM)

    def test_an_armed_fault_strikes_once_on_its_device(self) -> None:
        for device, values in [("device0", "0 1 False\n"), ("device1", "1 1 True\n")]:
            with tempfile.TemporaryDirectory() as folder:
                path = f"{folder}/armed"
                script = f"""open('{path}', 'w'); early(b, a, 0); early(c, a, 0)
print(b.read()[0], c.read()[0], os.path.exists('{path}'))"""
                faults = f"armed+{device}=skip"
                result = run(script, CARD="h100", DEVICES="2", ARM=path, FAULTS=faults)
                self.assertEqual(result.stdout, values)

    def test_a_mistyped_fault_is_refused(self) -> None:
        for faults in ["graph", "graph=melt", "=skip"]:
            self.assertIn("GPUSIM_FAULTS", run("", FAULTS=faults).stderr)


class Memory(unittest.TestCase):
    def allocate(self, **settings: str) -> subprocess.CompletedProcess[str]:
        script = """for attempt in range(1, 5):
    try: cu.new('cuMemAlloc_v2', 7 << 20); print(attempt); break
    except CudaError: pass"""
        return run(script, CARD="gb10", MEMORY="8300K", FILE_CACHE="6M", **settings)

    def test_file_cache_gives_way_a_little_at_each_try(self) -> None:
        self.assertEqual(self.allocate(RECLAIM="2M").stdout, "3\n")
        self.assertEqual(self.allocate(RECLAIM="0").stdout, "")

    def test_the_first_product_takes_memory_for_code(self) -> None:
        free = "cu.new('cuMemGetInfo_v2', 0)"
        script = f"""{PRODUCTS}
before = {free}; first_column(8); first_column(8); print(before - {free} >> 20)"""
        self.assertEqual(run(script, LT_CODE="100M").stdout, "100\n")


class Others(unittest.TestCase):
    def test_one_column_count_sums_in_another_order(self) -> None:
        script = f"{PRODUCTS}\nprint(*(first_column(n) == first_column(4) for n in (8, 16)))"
        self.assertEqual(run(script, LT_ODD_COLUMNS="16").stdout, "True False\n")

    def test_bytes_that_reach_the_host_are_counted(self) -> None:
        self.assertEqual(logged("a.read()", "download"), ["download 4096"])
        script = "early(c, a, 0); b.address = cu.new('cuMemAllocHost_v2', 4096); early(b, a, 0)"
        with tempfile.NamedTemporaryFile("r") as file:
            run(script, CARD="h100", TRAFFIC=file.name).check_returncode()
            self.assertEqual([json.loads(line)["host_bytes"] for line in file], [0, 4])

    def test_the_log_has_calls_and_waits(self) -> None:
        script = "for flags in (2, 3): cu('cuEventSynchronize', cu.new('cuEventCreate', flags))"
        self.assertEqual(logged(script, "wait"), ["wait spinning", "wait asleep"])
        self.assertEqual(logged(script, "cuEventC"), ["cuEventCreate"] * 2)
