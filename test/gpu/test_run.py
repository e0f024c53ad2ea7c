"""Tests of the driver that need no GPU: a script stands in for two_ranks.cc."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from argparse import Namespace
from pathlib import Path
from xml.etree import ElementTree

import by_turns
import chart
import collectives
import compat
import failover
import protocols
import verbs
from processes import Launch, Outcome, run_together
from results import Results

# Takes MICROSECONDS for every size, once it has checked what the driver gave it.
STAND_IN = f"""#!{sys.executable}
import ctypes, os, sys, time
env = os.environ
assert len({{os.stat(path).st_ino for path in sys.argv[1:3]}}) == 2
assert "NCCL_STRAY" not in env and env["NCCL_SOCKET_IFNAME"] == "lo"
if env["NCCL_NET"] == "weft":
    assert os.stat(env["TWO_RANKS_PLUGIN_0"]).st_ino != os.stat(env["TWO_RANKS_PLUGIN_1"]).st_ino
    assert "TWO_RANKS_UNCHECKED" not in env
    usual = 100
elif env["NCCL_NET"] == "limit":
    assert ctypes.c_char_p.in_dll(ctypes.CDLL(env["TWO_RANKS_PLUGIN_1"]), "ncclNetPlugin_v8").value == b"limit"
    usual = 50
else:
    assert env["NCCL_NET_PLUGIN"] == "none" and "TWO_RANKS_PLUGIN_0" not in env
    usual = 200 if "NCCL_MIN_NCHANNELS" in env else 400
usual *= 8 // int(env.get("TWO_RANKS_CORES", 8))
for size in sys.argv[3:]:
    print(f"result {{size}} B {{env.get('MICROSECONDS', usual)}} us 0.0 GB/s 0.5 cpu-s/GB", flush=True)
    time.sleep(int(env.get("STALL", 0)))
sys.exit(int(env.get("STATUS", 0)))
"""


class SpeedPart(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)
        for name, text in {"two_ranks": STAND_IN, "weft.so": "", "include/nccl.h": "", "lib/libnccl.so.2": ""}.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)
        (self.folder / "two_ranks").chmod(0o755)

    def drive(self, *arguments):
        command = [sys.executable, Path(__file__).with_name("run"), "speed", "--sizes", "8, 1 MiB", "--rounds", "2"]
        command += ["--program", "two_ranks", "--plugin", "weft.so", "--nccl", ".", "--out", "out", *arguments]
        environment = {**os.environ, "NCCL_STRAY": "1"}
        return subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)

    def raw(self):
        return json.loads((self.folder / "out/results.json").read_text())

    def test_reports_medians_and_ratios_of_interleaved_rounds(self):
        done = self.drive("--add", "slow:NCCL_PROTO=LL,Simple,MICROSECONDS=800")
        self.assertEqual(done.returncode, 0, done.stderr)
        for row in (
            "| weft | 100.0 (100.0-100.0) |",
            "| weft | 10.49 (10.49-10.49) |",
            "| **weft / socket** | 0.25 x |",
            "| **weft / socket** | 4.00 x |",
            "| **weft / fastest socket** | 2.00 x |",
            "| **slow / fastest socket** | 4.00 x |",
            "| **weft / limit** | 0.50 x |",
        ):
            self.assertIn(row, done.stdout)
        self.assertEqual(self.raw()["contenders"]["slow"], {"NCCL_PROTO": "LL,Simple", "MICROSECONDS": "800"})
        self.assertEqual([sample["round"] for sample in self.raw()["samples"]], [1] * 14 + [2] * 14)

    def test_draws_each_line_from_the_samples(self):
        self.assertEqual(self.drive("--rounds", "1").returncode, 0)
        drawn = ElementTree.parse(self.folder / "out/chart.svg")
        heights = [int(line.get("points").rpartition(",")[2]) for line in drawn.iterfind("{*}polyline")]
        speedups = [round(8 * (chart.BOTTOM - height) / (chart.BOTTOM - chart.TOP)) for height in heights]
        self.assertEqual(speedups, [4, 2, 8], "weft, the fastest socket and the limit")

    def test_ranks_can_be_given_fewer_cores(self):
        done = self.drive("--only", "weft", "--cores", "2")
        self.assertIn("- cores a rank: 2", done.stdout)
        self.assertIn("| weft | 400.0 (400.0-400.0) |", done.stdout)

    def test_failed_runs_are_reported_and_lose_nothing_else(self):
        done = self.drive("--only", "weft", "--timeout", "3", "--add", "hangs:STALL=60", "--add", "dies:STATUS=3")
        self.assertEqual(done.returncode, 1)
        self.assertEqual(
            self.raw()["failures"],
            ["hangs, round 1: still running after 3 s, at 1048576 bytes"]
            + [f"dies, round {n}: exit status 3, while shutting down (its figures are kept)" for n in (1, 2)],
        )
        self.assertIn("| hangs | failed |", done.stdout)
        self.assertIn("| weft | 10.49 (10.49-10.49) |", done.stdout)

    def test_bad_arguments_are_named(self):
        for arguments, message in (
            (["--sizes", "7"], "'7' is not a size"),
            (["--add", "A=1"], "is not LABEL:VAR=VALUE"),
            (["--add", "weft:A=1"], "two contenders share a label"),
            (["--only", "ib"], "no built-in contender is called 'ib'"),
            (["--nccl", "nowhere"], "found no NCCL"),
            (["sped"], "no part is called 'sped'"),
        ):
            with self.subTest(arguments):
                done = self.drive(*arguments)
                self.assertNotEqual(done.returncode, 0)
                self.assertIn(message, done.stderr)


class Manual(unittest.TestCase):
    def test_its_chart_is_drawn_from_its_results(self):
        figures = Path(__file__).parents[2] / "docs/figures"
        self.assertEqual((figures / "all-reduce.svg").read_text(encoding="utf-8"), chart.draw_file(figures / "all-reduce.json"))


class TorchPart(unittest.TestCase):
    LOG = (
        "node:1:1 [0] NCCL INFO NCCL_PROTO set by environment to LL\n"
        "node:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/weft/0\n"
        "all 42 results are exact\n"
    )

    def test_only_exact_results_carried_by_weft_pass(self):
        self.assertEqual(collectives.problem_of(Outcome(self.LOG, ""), "LL"), "")
        for old, new, problem in (
            ("NET/weft/0", "NET/Socket/0", "via NET/Socket/0"),
            (" via ", " ", "no connection"),
            ("to LL", "to LL128", "does not show NCCL_PROTO=LL"),
            ("exact", "", "without a summary"),
        ):
            with self.subTest(problem):
                self.assertIn(problem, collectives.problem_of(Outcome(self.LOG.replace(old, new), ""), "LL"))

    def test_one_failed_rank_ends_the_others(self):
        outcomes = run_together([Launch(["false"], dict(os.environ)), Launch(["sleep", "60"], dict(os.environ))], 30)
        self.assertEqual([o.problem for o in outcomes], ["exit status 1", "stopped because another rank failed"])


class FailoverPart(unittest.TestCase):
    LOG = (
        "NCCL WARN NET/weft node lo -> node (127.0.0.1): route lo -> lo: the data connection was working for 1s, and was lost\n"
        "800 all-reduces are exact after 7 cuts of 20 sockets and 7 recoveries\n"
    )

    def test_only_cuts_that_weft_noticed_and_survived_pass(self):
        self.assertEqual(failover.problem_of(Outcome(self.LOG, "")), "")
        for old, new, problem in (
            ("7 cuts", "0 cuts", "no data connection"),
            ("7 recoveries", "0 recoveries", "never recovered"),
            ("was lost", "", "no lost connection"),
            ("exact", "", "without a summary"),
        ):
            with self.subTest(problem):
                self.assertIn(problem, failover.problem_of(Outcome(self.LOG.replace(old, new), "")))


class VerbsPart(unittest.TestCase):
    LOG = (
        "NCCL INFO NCCL_PROTO set by environment to LL128\n"
        "NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/weft/0/GDRDMA\n"
        "NCCL INFO Channel 00/0 : 1[0] -> 0[0] [receive] via NET/weft/1/GDRDMA\n"
        "NCCL WARN NET/weft alpha mlx5_0 -> alpha: route mlx5_0 -> mlx5_2: the local link is down. Moving its connections to mlx5_1 -> mlx5_2\n"
        "456 all-reduces are exact after 6 faults\n"
    )

    def test_only_sums_that_failed_over_in_the_chosen_memory_pass(self) -> None:
        check = verbs.Check(verbs.WEFT, "gpu", "LL128")
        self.assertEqual(verbs.problem_of(check, Outcome(self.LOG, "")), "")
        for old, new, problem in (
            ("1/GDRDMA", "1", "not only by weft/GDRDMA"),
            ("NET/weft/", "NET/IB/", "not only by weft/GDRDMA"),
            ("to LL128", "to Simple", "held to LL128"),
            ("Moving", "", "no move"),
            ("exact", "", "without a summary"),
        ):
            with self.subTest(problem):
                self.assertIn(problem, verbs.problem_of(check, Outcome(self.LOG.replace(old, new), "")))

    def test_turns_count_only_if_each_side_has_its_transport(self) -> None:
        script = """
            for side in "$BY_TURNS_0_1" "$BY_TURNS_1_1"; do
                case $NCCL_NET$side in NCCL_NET_PLUGIN=none*) net=IB ;; *) net=$WEFT_SHOWS ;; esac
                echo "[send] via NET/$net/0"
            done
            for ours in 9.0 9.5 30.0; do echo "round 8 B 10.0 us and $ours us"; done
        """
        for shown, line in {"weft": "takes 0.950 (0.900 to 3.000) of NCCL's 10.0 us at 8 B", "IB": "shows channels by ['IB']"}.items():
            with tempfile.TemporaryDirectory() as folder:
                results = Results(Path(folder), {}, {})
                args = Namespace(sizes=[8], timeout=30, plugin=Path(__file__))
                runner = verbs.Runner(args, results, Path(folder), ["/bin/sh", "-c", script], [], {"NCCL_NET": "weft", "WEFT_SHOWS": shown})
                runner.take_turns(by_turns.Program(Path("by_turns"), []), verbs.WEFT, 1)
                self.assertIn(line, results.report())

    def test_counts_get_tables_and_more_operations_on_gpu_memory_fail(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            results = Results(Path(folder), {}, {})
            args = Namespace(sizes=[8], timeout=30, plugin=Path(__file__))
            script = """
                case $NCCL_NET in weft) operations=3 ;; *) operations=2 ;; esac
                echo "[send] via NET/$NCCL_NET/0/GDRDMA"
                echo "result 8 B 12.0 us 0.0 GB/s 0.5 cpu-s/GB 6.00 doorbells 10.00 completions $operations gpu-operations"
            """
            runner = verbs.Runner(args, results, Path(folder), ["/bin/sh", "-c", script], [], {"NCCL_NET": "weft"})
            runner.compare("gpu", [verbs.WEFT, verbs.IB], 1)
            runner.judge_gpu_operations()
            self.assertEqual(results.failures, ["verbs: weft takes more operations on GPU memory than NCCL at 8 B"])
            for row in ("| ib-gpu | 6.0 |", "| weft-gpu | 10.0 |", "| **weft-gpu / ib-gpu** | 1.50 x |"):
                self.assertIn(row, results.report())


class ProtocolsPart(unittest.TestCase):
    DONE = "sum: step is done\n"

    def passing(self, output, problem=""):
        return [case.name for case in protocols.CASES if not protocols.problem_of(case, [Outcome(output, problem)] * 2)]

    def test_an_output_passes_only_the_cases_that_it_proves(self):
        self.assertEqual(self.passing(self.DONE), ["a healthy job prints nothing", "NCCL_WEFT_STDERR=0 prints nothing"])
        self.assertEqual(self.passing(self.DONE, "exit status 1"), [])
        self.assertEqual(self.passing("weft: narrowed NCCL_PROTO\n" + self.DONE), ["narrowing is printed"])

    def test_ll128_in_the_log_fails(self):
        log = "NET/weft\nNCCL_PROTO set by environment to Simple\nAllReduce: 8 Bytes -> Algo RING proto SIMPLE\n" + self.DONE
        self.assertEqual(self.passing(log), ["^LL is narrowed", "equal meanings agree"])
        self.assertEqual(self.passing(log + "AllReduce: 65644 Bytes -> Algo RING proto LL128\n"), [])

    def test_a_refusal_needs_both_the_line_and_the_result(self):
        line, result = "weft: refused: it allows LL128\n", "ncclAllReduce() failed with 5\n"
        self.assertEqual(self.passing(line + result, "exit status 1"), ["LL128 alone is refused"])
        self.assertEqual(self.passing(line, "still running after 30 s"), [])
        self.assertEqual(self.passing(result, "exit status 1"), [])


class CompatPart(unittest.TestCase):
    LOG = (
        "node:1:1 [0] NCCL INFO Bootstrap: Using lo:127.0.0.1<0>\n"
        "node:1:1 [0] NCCL INFO NET/Plugin: Loaded net plugin weft (v11)\n"
        "node:1:1 [0] NCCL INFO Using network weft\n"
        "node:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/weft/0\n"
        "sum: step is done\n"
    )

    def passing(self, log):
        return [check.name for check in compat.checks_for((2, 28, 9)) if not compat.problem_of(check, Outcome(log, ""))]

    def test_a_log_passes_only_the_checks_that_it_proves(self):
        self.assertEqual(self.passing(self.LOG), ["table v11"])
        self.assertEqual(self.passing(self.LOG + "NCCL INFO Bootstrap: Using lo:0\n"), ["table v11", "bootstrap over weft"])
        self.assertEqual(self.passing(self.LOG.replace("NET/weft/", "NET/Socket/")), [])
        self.assertEqual(self.passing(self.LOG + "sum: step is done\n"), [])

    def test_jobs_side_by_side_keep_their_own_output_in_order(self):
        def ranks(script):
            return [Launch(["sh", "-c", f"{script} {rank}"], dict(os.environ)) for rank in (0, 1)]

        with tempfile.TemporaryDirectory() as folder:
            # The first job can end only once the second has begun.
            jobs = {
                "late": ranks(f"until [ -e {folder}/begun ]; do sleep 0.05; done; echo late"),
                "early": ranks(f"touch {folder}/begun; echo early"),
            }
            outcomes = list(compat.side_by_side(jobs, Namespace(timeout=30), Results(Path(folder), {}, {})))
            log = Path(folder, "runs.log").read_text()
        self.assertEqual(outcomes, [(name, [Outcome(f"{name} {rank}\n", "") for rank in (0, 1)]) for name in jobs])
        self.assertIn("=== late\n--- rank 0\nlate 0\n--- rank 1\nlate 1\n", log)

    def test_one_table_keeps_its_name(self):
        names = b"ncclNetPlugin_v6\0ncclNetPlugin_v11\0"
        self.assertEqual(compat.with_only(6, names), b"ncclNetPlugin_v6\0hideNetPlugin_v11\0")
        self.assertEqual(compat.with_only(None, names), names)
