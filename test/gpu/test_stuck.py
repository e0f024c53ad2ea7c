"""The stuck and cost parts must fail where they should. These tests need no GPU."""

import contextlib
import io
import tempfile
import unittest
from pathlib import Path

import profiler_cost
import stuck
from results import Results

REPORT = ("weft: 3 ranks have waited 4.0 s in AllReduce #3 (communicator a1d2d0) for rank 2 (vm, pid 676), "
          "which has not called it. Its last call was AllReduce #2, 4.4 s ago.")


class Reports(unittest.TestCase):
    def test_only_one_report_of_the_right_rank_and_cause_passes(self) -> None:
        wanted = stuck.Fault.NEVER_CALLED.report
        self.assertEqual(stuck.problem_of([REPORT], wanted), "")
        self.assertIn("no report", stuck.problem_of([], wanted))
        self.assertIn("2 lines", stuck.problem_of([REPORT, REPORT], wanted))
        self.assertIn("wrong", stuck.problem_of([REPORT.replace("rank 2", "rank 1")], wanted))
        self.assertIn("wrong", stuck.problem_of([REPORT], stuck.Fault.STOPPED.report))


class Cost(unittest.TestCase):
    def failures(self, small: float, large: float) -> list[str]:
        rounds = f"round 8 B 20.0 us and {small} us\nround 1048576 B 200.0 us and {large} us\n"
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            results = Results(Path(folder), {}, {})
            profiler_cost.judge("cost", 9 * rounds, results)
        return results.failures

    def test_each_size_has_its_own_limit(self) -> None:
        self.assertEqual(self.failures(20.4, 201.9), [])
        self.assertRegex(" ".join(self.failures(20.6, 201.9)), r"^cost: the profiler adds \+0.60 us")
        self.assertRegex(" ".join(self.failures(20.4, 202.2)), r"^cost: the profiler adds \+1.10%")
