"""Tests of the topo part's check, which need no GPU."""

import unittest

import topo

DUMP = """<system version="1">
  <cpu numaid="0">
    <pci busid="ffff:ff:01.0" class="0x060400" link_speed="32.0 GT/s PCIe" link_width="16">
      <pci busid="0000:00:05.0"><gpu dev="0" rank="0"/></pci>
      <pci busid="ffff:ff:02.0"><nic><net name="lo" dev="0"/></nic></pci>
    </pci>
  </cpu>
</system>
"""


class TopoPart(unittest.TestCase):
    def test_only_devices_in_use_under_the_switch_pass(self):
        self.assertEqual(topo.problem_of(DUMP, True), "")
        for old, new, problem in (
            ("ffff:ff:01.0", "0000:00:01.0", "no switch"),
            ("32.0", "8.0", "another link"),
            (' rank="0"', "", "the GPU is not"),
            ('"lo" dev="0"', '"lo"', "lo is not"),
        ):
            with self.subTest(problem):
                self.assertIn(problem, topo.problem_of(DUMP.replace(old, new), True))

    def test_the_switch_must_come_from_the_file(self):
        self.assertIn("even without the file", topo.problem_of(DUMP, False))
        self.assertEqual(topo.problem_of('<system version="1"/>', False), "")
